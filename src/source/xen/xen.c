#include "source/xen/xen.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "relay/probe.h"
#include "source/xen/context.h"
#include "source/xen/hold.h"
#include "source/xen/neighbours.h"
#include "source/xen/pages.h"
#include "source/xen/request.h"
#include "source/xen/runstate.h"
#include "source/xen/store.h"

#define CHECK_INTERVAL (200 * VP_MILLISECOND)
#define REBOOT_LIMIT (60 * VP_SECOND)
#define RETURN_LIMIT (3 * VP_SECOND) /* it may have rebooted between two looks */

struct domain {
    struct vp_hv hv;
    struct vp_xen xen;
    struct vp_xen_holder holder;
    uint16_t id; /* 0 between two lives */
    enum vp_xen_domain_type type;
    void *pages;
    uint64_t next_check, awaited_until;
    uint64_t held_since;
    bool over_budget; /* in this round */
    bool lists_tasks;
    struct vp_xen_neighbours neighbours;
    struct vp_xen_vcpu_info infos[VP_MAX_VCPUS];
    struct vp_xen_account accounts[VP_MAX_VCPUS];
    struct vp_xen_wait waits[VP_MAX_VCPUS];
    uint8_t states[VP_MAX_VCPUS];
};

static const char *method_for(const struct vp_xen_domain_info *info)
{
    return info->flags & VP_XEN_HVM ? "passive PVH or HVM domain, paused briefly from dom0"
                                    : "passive PV domain, paused briefly from dom0";
}

static uint32_t vcpus_of(const struct vp_xen_domain_info *info)
{
    return VP_MIN(info->last_vcpu + 1, (uint32_t)VP_MAX_VCPUS);
}

static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    struct domain *domain = context;
    return domain->pages && vp_xen_mapper.read(domain->pages, address, out, count);
}

/* Xen cannot finish destroying a domain while any of its pages is mapped. */
static void leave(struct domain *domain)
{
    if (domain->pages)
        vp_xen_mapper.close(domain->pages);
    vp_fd_drop(&domain->hv.memory_fd);
    domain->pages = NULL;
    domain->hv.memory_handle = domain->id = 0;
}

static void enter(struct domain *domain, uint16_t id)
{
    domain->hv.memory_handle = domain->id = id;
    domain->hv.memory_fd = vp_xen_open_memory(id);
    domain->pages = vp_xen_mapper.open(domain->xen.fd, id);
    memset(domain->accounts, 0, domain->hv.vcpus * sizeof domain->accounts[0]);
    domain->hv.running = false;
}

static void take_in(struct domain *domain, const struct vp_xen_domain_info *info)
{
    struct vp_hv *hv = &domain->hv;
    bool was_running = hv->running;
    hv->running = !(info->flags & VP_XEN_PAUSED);
    uint32_t absent = vcpus_of(info) - VP_MIN(info->online_vcpus, vcpus_of(info));
    /* A new domain's width and vCPUs are settled only by the time that it first runs. */
    if (hv->method &&
        (!hv->running || (was_running && absent == hv->absent_vcpus && vcpus_of(info) == hv->vcpus)))
        return;
    struct vp_xen_domctl width = {.command = VP_XEN_GET_WIDTH, .domain = domain->id};
    domain->type = info->flags & VP_XEN_HVM                                   ? VP_XEN_TYPE_HVM
                   : vp_xen_domctl(&domain->xen, &width) && width.width == 32 ? VP_XEN_TYPE_PV_32
                                                                              : VP_XEN_TYPE_PV_64;
    hv->vcpus = vcpus_of(info);
    hv->absent_vcpus = absent;
    hv->method = method_for(info);
    hv->listener.changed(hv->listener.context);
}

/* A reboot makes a new domain with the old name. */
static bool await_successor(struct domain *domain, struct vp_err *err)
{
    struct vp_xen_listed found;
    struct vp_xen_domain_info info;
    if (vp_xen_find_domain(domain->hv.name, &found, err) &&
        vp_xen_get_domain(&domain->xen, found.id, &info) && vp_xen_is_alive(&info) &&
        !(info.flags & VP_XEN_PAUSED)) {
        VP_FREED char *text = vp_format("it started again, as domain %u; the recording goes on", found.id);
        vp_hv_note(&domain->hv, text, "");
        domain->hv.listener.reset(domain->hv.listener.context);
        enter(domain, found.id);
        take_in(domain, &info);
    }
    return domain->id || vp_now() < domain->awaited_until ||
           vp_fail(err, VP_E_GONE, NULL, "the domain is gone, so its part ends here");
}

static void check_life(struct domain *domain)
{
    struct vp_xen_domain_info info = {0};
    bool exists = vp_xen_get_domain(&domain->xen, domain->id, &info);
    if (exists && vp_xen_is_alive(&info)) {
        take_in(domain, &info);
        return;
    }
    bool shut_down = exists && (info.flags & VP_XEN_SHUT_DOWN);
    bool for_good = shut_down && (uint8_t)(info.flags >> VP_XEN_REASON_SHIFT) == VP_XEN_POWERED_OFF;
    domain->awaited_until = for_good ? 0 : vp_now() + (shut_down ? REBOOT_LIMIT : RETURN_LIMIT);
    leave(domain);
    domain->hv.running = true; /* not paused: it has no vCPUs for now */
    domain->hv.listener.changed(domain->hv.listener.context);
}

static bool update(struct vp_hv *hv, struct vp_err *err)
{
    struct domain *domain = (struct domain *)hv;
    uint64_t now = vp_now();
    /* A pause may have been another profiler's, and over at once. */
    if (now < domain->next_check && hv->running)
        return true;
    domain->next_check = now + CHECK_INTERVAL;
    if (domain->holder.guard >= 0 && vp_wait_readable(domain->holder.guard, 0)) {
        vp_fd_drop(&domain->holder.guard);
        vp_hv_note(&domain->hv,
                   "its xen-guard process was killed, so it is no longer paused, and has no stacks",
                   "record again, and let that process run: it resumes the domain if virtprof dies");
    }
    if (domain->pages)
        vp_xen_mapper.tidy(domain->pages, now);
    if (domain->id)
        check_life(domain);
    return domain->id || await_successor(domain, err);
}

/* Xen pauses whole domains only, so one pause serves all the vCPUs that run. */
static void begin_round(struct vp_hv *hv)
{
    struct domain *domain = (struct domain *)hv;
    uint64_t now = vp_now();
    domain->over_budget = !hv->may_hold;
    if (domain->id)
        check_life(domain);
    if (!domain->id)
        return;
    vp_xen_get_vcpus(&domain->xen, domain->id, hv->vcpus, domain->infos);
    bool any_runs = false;
    uint64_t steal = 0;
    for (uint32_t i = 0; i < hv->vcpus; i++) {
        domain->states[i] = vp_xen_classify(&domain->accounts[i], &domain->infos[i], now);
        /* A list of tasks wants the stack of a vCPU that waits for a CPU, too. */
        if (domain->lists_tasks && domain->states[i] == VP_XEN_RUNNABLE)
            domain->states[i] = VP_XEN_RUNNING;
        any_runs |= domain->states[i] == VP_XEN_RUNNING;
        steal += domain->states[i] == VP_XEN_RUNNABLE ? hv->period : 0;
    }
    if (steal) /* not during the pause */
        vp_xen_neighbours_update(&domain->neighbours, &domain->xen, domain->id, steal);
    uint64_t since = vp_now();
    if (any_runs && hv->may_hold && vp_xen_hold(&domain->holder, &domain->xen, domain->id))
        domain->held_since = since;
}

static void end_round(struct vp_hv *hv)
{
    struct domain *domain = (struct domain *)hv;
    if (!domain->held_since)
        return;
    hv->held_for = vp_xen_let_go(&domain->holder, &domain->xen) - domain->held_since;
    domain->held_since = 0;
}

static bool read_state(struct domain *domain, uint32_t vcpu, struct vp_vcpu_state *out)
{
    const void *context = domain->xen.page->data;
    struct vp_xen_domctl call = {VP_XEN_GET_CONTEXT, 0, domain->id, .context = {vcpu, (uintptr_t)context}};
    if (domain->type == VP_XEN_TYPE_HVM)
        call = (struct vp_xen_domctl){
            VP_XEN_GET_HVM_RECORD, 0, domain->id,
            .record = {VP_XEN_HVM_CPU_RECORD, vcpu, sizeof domain->xen.page->data, (uintptr_t)context}};
    if (!vp_xen_domctl(&domain->xen, &call))
        return false;
    vp_xen_vcpu_state(domain->type, context, out);
    return true;
}

/* Since the round began. */
static bool has_run(const struct domain *domain, uint32_t vcpu)
{
    struct vp_xen_domctl call = {VP_XEN_GET_VCPU, 0, domain->id, .vcpu = {.vcpu = vcpu}};
    return !vp_xen_domctl(&domain->xen, &call) || call.vcpu.running ||
           call.vcpu.cpu_time != domain->infos[vcpu].cpu_time;
}

static enum vp_hv_result snapshot(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                                  struct vp_snapshot *out)
{
    static const uint32_t flags[] = {[VP_XEN_BLOCKED] = VP_VCPU_HALTED, [VP_XEN_RUNNABLE] = VP_VCPU_WAITING};
    struct domain *domain = (struct domain *)hv;
    uint8_t state = domain->states[vcpu];
    if (!domain->id || state == VP_XEN_OFFLINE)
        return VP_HV_ABSENT;
    bool runs = state == VP_XEN_RUNNING;
    if (runs && domain->over_budget)
        return VP_HV_OVER_BUDGET;
    uint64_t since = vp_now();
    if (!read_state(domain, vcpu, &out->state))
        return VP_HV_FAILED;
    /* Xen stops a vCPU to give its registers, even if we have not paused the domain. */
    if (runs && !domain->held_since)
        hv->held_for = vp_now() - since;
    out->state.flags |= !runs ? flags[state] : domain->held_since ? VP_VCPU_HELD : 0;
    bool is_trusted = domain->lists_tasks && !runs;
    out->state.flags |= is_trusted ? VP_VCPU_HELD : 0;
    vp_hv_capture(hv, program, out);
    if (is_trusted && has_run(domain, vcpu))
        return VP_HV_ABSENT;
    if (state == VP_XEN_RUNNABLE)
        hv->standstill =
            vp_xen_explain_wait(&domain->neighbours, &domain->infos[vcpu], &domain->waits[vcpu], hv->period);
    return runs ? VP_HV_TAKEN_HELD : VP_HV_TAKEN;
}

static void list_disks(struct vp_hv *hv, struct vp_disk_source *out)
{
    vp_xen_list_disks(((struct domain *)hv)->id, out);
}

static void detach(struct vp_hv *hv)
{
    struct domain *domain = (struct domain *)hv;
    leave(domain);
    vp_fd_drop(&domain->holder.guard);
    vp_xen_close(&domain->xen);
    vp_xen_neighbours_free(&domain->neighbours);
    free(domain);
}

static bool connect_to(struct domain *domain, const char *target, struct vp_err *err)
{
    struct vp_xen_listed found;
    struct vp_xen_domain_info info;
    if (!vp_xen_open(&domain->xen, err) || !vp_xen_find_domain(target, &found, err))
        return false;
    if (!vp_xen_get_domain(&domain->xen, found.id, &info) || !vp_xen_is_alive(&info))
        return vp_fail(err, VP_E_GONE, "virtprof guests lists them", "there is no Xen domain '%s'", target);
    if (!vp_xen_holder_start(&domain->holder, &domain->xen, err))
        return false;
    snprintf(domain->hv.name, sizeof domain->hv.name, "%s", found.name[0] ? found.name : target);
    enter(domain, found.id);
    take_in(domain, &info);
    return true;
}

static struct vp_hv *attach(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err)
{
    if (spec->no_hold)
        return vp_fail_null(err, VP_E_USAGE, "run virtprof-agent in it, or leave out --no-hold",
                            "Xen gives the registers of domain %s only by pausing it", spec->target);
    struct domain *domain = vp_new(struct domain);
    domain->hv.listener = *listener;
    domain->lists_tasks = spec->waits == VP_WAITS_LISTED;
    domain->hv.memory = (struct vp_guest_memory){read_memory, domain};
    domain->hv.event_fd = domain->hv.memory_fd = domain->holder.guard = -1;
    if (connect_to(domain, spec->target, err))
        return &domain->hv;
    detach(&domain->hv);
    return NULL;
}

static const struct vp_hv_ops ops = {.attach = attach,
                                     .update = update,
                                     .snapshot = snapshot,
                                     .list_disks = list_disks,
                                     .detach = detach,
                                     .begin_round = begin_round,
                                     .end_round = end_round,
                                     .mapper = &vp_xen_mapper};

static void discover(vp_found_guests *found)
{
    if (!vp_xen_is_dom0())
        return;
    VP_SCOPED(vp_xen_close) struct vp_xen xen = {.fd = -1};
    struct vp_found_guest all = {.target = "*", .name = "xen-domains"};
    VP_FREED vp_xen_list domains = {0};
    struct vp_err err;
    if (!vp_xen_open(&xen, &err) || !vp_xen_list_domains(&domains, &err)) {
        all.problem = err;
        vp_vec_push(found, all);
    }
    VP_EACH (listed, &domains) {
        struct vp_xen_domain_info info;
        if (!listed->name[0] || !vp_xen_get_domain(&xen, listed->id, &info) || !vp_xen_is_alive(&info))
            continue;
        struct vp_found_guest guest = {.vcpus = VP_MIN(info.online_vcpus, vcpus_of(&info))};
        snprintf(guest.target, sizeof guest.target, "%u", listed->id);
        snprintf(guest.name, sizeof guest.name, "%s", listed->name);
        snprintf(guest.method, sizeof guest.method, "%s", method_for(&info));
        vp_vec_push(found, guest);
    }
}

/* A domain is known by its name, which outlasts a reboot. */
static void identify(struct vp_guest_spec *spec)
{
    struct vp_xen_listed domain;
    if (!vp_xen_find_domain(spec->via ? vp_via_target(spec) : spec->target, &domain, &(struct vp_err){0}))
        return;
    if (domain.name[0])
        memcpy(spec->identity.name, domain.name, sizeof domain.name);
    else
        snprintf(spec->identity.name, sizeof spec->identity.name, "%u", domain.id);
}

const struct vp_guest_kind vp_xen_kind = {
    .name = "xen",
    .sampling = VP_SAMPLED_BY_PAUSES,
    .follows_name = true,
    .open = vp_probe_open,
    .hv = &ops,
    .identify = identify,
    .discover = discover,
    .watch = vp_xen_watch_domains,
    .open_hypervisor = vp_xen_open_hypervisor,
    .open_channel = vp_xen_open_channel,
};
