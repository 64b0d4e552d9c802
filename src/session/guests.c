#include "session/guests.h"

#include <unistd.h>

#include "base/clock.h"
#include "relay/relay.h"
#include "stream/wait.h"

enum { MAX_GUESTS = 4096 };
#define LONGEST_RETRY (16 * VP_SECOND)
#define REFUSED_RETRY (300 * VP_SECOND)

static bool name_of_process(const void *context, uint32_t pid, char name[static 64])
{
    const struct vp_session_guests *guests = context;
    VP_EACH (guest, &guests->list) {
        const struct vp_source *source = (*guest)->source;
        if ((*guest)->spec.identity.pid == pid &&
            ((*guest)->spec.name || (source && source->started && !source->ended)))
            return snprintf(name, 64, "%s", source && source->started ? source->name : (*guest)->spec.name) >
                   0;
    }
    for (const struct vp_guest_kind *const *kind = guests->plan->kinds; *kind; kind++)
        if ((*kind)->name_of_process && (*kind)->name_of_process(pid, name))
            return true;
    return false;
}

/* A timer's samples are of the first event, so that cannot be the waits' too. */
static void choose_waits(const struct vp_session_guests *guests, struct vp_guest_spec *spec)
{
    spec->wait_event = vp_wait_event_among(guests->host->counters, guests->host->counter_count);
    bool has_event = spec->wait_event < guests->host->counter_count;
    if (has_event && spec->wait_event == 0 && spec->kind->sampling != VP_SAMPLED_ON_HOST_EVENTS)
        guests->say("the waits of %s:%s are not recorded; for those, give another event before off-cpu",
                    spec->kind->name, spec->target ? spec->target : "*");
    else if (has_event)
        spec->waits = VP_WAITS_RECORDED;
    spec->waits = guests->plan->lists_tasks ? VP_WAITS_LISTED : spec->waits;
}

static struct vp_session_guest *new_guest(struct vp_session_guests *guests, struct vp_guest_spec spec)
{
    const struct vp_plan *plan = guests->plan;
    bool pauses = spec.kind->sampling == VP_SAMPLED_BY_PAUSES;
    uint64_t asked = pauses ? plan->guest_frequency : plan->frequency;
    asked = asked ? asked : plan->default_frequency;
    spec.frequency = asked ? (uint32_t)asked : pauses ? VP_DEFAULT_GUEST_FREQUENCY : VP_DEFAULT_FREQUENCY;
    spec.hold_frequency =
        (uint32_t)(plan->guest_frequency ? plan->guest_frequency
                                         : VP_MIN(spec.frequency, (uint32_t)VP_DEFAULT_GUEST_FREQUENCY));
    spec.no_hold = plan->no_hold;
    spec.pause_percent = (uint32_t)plan->pause_percent;
    spec.stack_bytes = guests->host->stack_bytes;
    spec.stack_limit = (uint32_t)plan->stack_bytes;
    spec.endless = plan->awaits_guests;
    spec.machines = &guests->machines;
    spec.namer = (struct vp_guest_namer){name_of_process, guests};
    choose_waits(guests, &spec);
    struct vp_session_guest *guest = vp_new(struct vp_session_guest);
    guest->spec = spec;
    return guest;
}

/* Closes the connection that identifying it may have left. */
static void hang_up(struct vp_session_guest *guest)
{
    if (guest->spec.is_connected)
        close(guest->spec.connection);
    guest->spec.is_connected = false;
}

static void identify(struct vp_session_guest *guest)
{
    guest->spec.identity = (struct vp_guest_identity){0};
    guest->spec.kind->identify(&guest->spec);
}

static struct vp_guest_identity identity_of(const struct vp_found_guest *found)
{
    struct vp_guest_identity identity = {.pid = found->pid};
    if (found->kind->follows_name)
        memcpy(identity.name, found->name, sizeof found->name);
    return identity;
}

static bool same_identity(const struct vp_guest_identity *a, const struct vp_guest_identity *b)
{
    return (a->pid && a->pid == b->pid) || (a->name[0] && strcmp(a->name, b->name) == 0) ||
           (a->inode && a->inode == b->inode && a->device == b->device);
}

static bool has_agent(const struct vp_session_guest *guest)
{
    return guest->spec.kind->sampling == VP_SAMPLED_FROM_INSIDE;
}

static bool are_one(const struct vp_session_guest *a, const struct vp_session_guest *b)
{
    /* A user who names both an agent's view and one from outside wants to compare them. */
    if (has_agent(a) != has_agent(b) && a->is_named && b->is_named)
        return false;
    return same_identity(&a->spec.identity, &b->spec.identity) ||
           (a->spec.kind == b->spec.kind && !a->spec.discovered && !b->spec.discovered &&
            strcmp(a->spec.target, b->spec.target) == 0);
}

/* An agent sees most. The host's events need no pause, and give stacks where a monitor gives none. */
static int merit(const struct vp_session_guest *guest)
{
    return has_agent(guest)         ? 3
           : guest->spec.hypervisor ? 2
                                    : guest->spec.kind->sampling == VP_SAMPLED_ON_HOST_EVENTS;
}

/* Frees one of the two, and returns the other. Of two values for one option, the first counts. */
static struct vp_session_guest *merge(const struct vp_session_guests *guests, struct vp_session_guest *first,
                                      struct vp_session_guest *second)
{
    struct vp_session_guest *kept = merit(second) > merit(first) ? second : first;
    struct vp_session_guest *dropped = kept == first ? second : first;
    const struct vp_guest_spec *a = &first->spec, *b = &second->spec;
    guests->say("%s:%s and %s:%s are one guest, which is recorded once, as %s:%s", a->kind->name, a->target,
                b->kind->name, b->target, kept->spec.kind->name, kept->spec.target);
    kept->spec.name = a->name ? a->name : b->name;
    kept->spec.kernel = a->kernel ? a->kernel : b->kernel;
    kept->spec.root = a->root ? a->root : b->root;
    memmove(kept->spec.disks, a->disk_count ? a->disks : b->disks, sizeof a->disks);
    kept->spec.disk_count = a->disk_count ? a->disk_count : b->disk_count;
    hang_up(dropped);
    free(dropped);
    return kept;
}

static bool may_repeat(const struct vp_session_guests *guests)
{
    return guests->plan->all_guests || guests->plan->guests.count > 1;
}

void vp_session_guests_choose(struct vp_session_guests *guests)
{
    VP_EACH (spec, &guests->plan->guests) {
        struct vp_session_guest *guest = new_guest(guests, *spec);
        guest->is_named = spec->name != NULL;
        if (may_repeat(guests))
            identify(guest);
        size_t same = 0;
        while (same < guests->list.count && !are_one(guests->list.at[same], guest))
            same++;
        if (same < guests->list.count)
            guests->list.at[same] = merge(guests, guests->list.at[same], guest);
        else
            vp_vec_push(&guests->list, guest);
    }
}

static bool add_source(struct vp_session_guests *guests, struct vp_session_guest *guest)
{
    if (guest->source) {
        vp_vec_push(guests->sources, guest->source);
        guests->machines++;
    }
    return guest->source != NULL;
}

static bool name_is_taken(const struct vp_session_guests *guests, const struct vp_source *source)
{
    bool taken = strcmp(source->name, "host") == 0;
    VP_EACH (other, guests->sources)
        taken |= *other != source && strcmp((*other)->name, source->name) == 0;
    return taken;
}

static void make_name_distinct(const struct vp_session_guests *guests, struct vp_source *source)
{
    VP_FREED char *own = vp_strdup(source->name);
    for (size_t number = 2; name_is_taken(guests, source); number++)
        snprintf(source->name, sizeof source->name, "%.50s-%zu", own, number);
}

void vp_session_guests_settle_names(struct vp_session_guests *guests)
{
    for (size_t i = guests->list.count; i-- > 0;) {
        const struct vp_session_guest *guest = guests->list.at[i];
        if (!guest->spec.name && !guest->spec.discovered && guest->source)
            make_name_distinct(guests, guest->source);
    }
}

static bool is_recorded(const struct vp_session_guest *guest)
{
    return guest->source && !guest->source->ended;
}

/* A guest may be named by its monitor, though `all_guests` would have taken its process on the host's events.
 * Those give more, and leave none of its time with the host. NULL if it is no such guest. */
static struct vp_source *open_by_process(struct vp_session_guests *guests, struct vp_session_guest *guest)
{
    struct vp_guest_spec spec = guest->spec;
    if (!guests->plan->all_guests || spec.kind->sampling != VP_SAMPLED_BY_PAUSES || !spec.identity.pid ||
        spec.hypervisor)
        return NULL;
    snprintf(guest->found.target, sizeof guest->found.target, "%u", spec.identity.pid);
    spec.target = guest->found.target;
    spec.frequency = guests->host->frequency ? (uint32_t)guests->host->frequency : spec.frequency;
    spec.is_connected = false;
    struct vp_source *source = NULL;
    for (size_t i = 0; !source && (spec.kind = guests->plan->kinds[i]); i++)
        if (spec.kind->target_is_pid)
            source = spec.kind->open(&spec, guests->machines, &(struct vp_err){0});
    return source;
}

static bool open_named(struct vp_session_guests *guests, struct vp_session_guest *guest, struct vp_err *err)
{
    guest->spec.router = guests->host->router;
    guest->source = open_by_process(guests, guest);
    guest->by_own_kind = !guest->source;
    if (guest->by_own_kind)
        guest->source = guest->spec.kind->open(&guest->spec, guests->machines, err);
    hang_up(guest);
    return add_source(guests, guest);
}

/* Is it a named guest that is away, and that we could tell from another if it came back? */
static bool is_awaited(const struct vp_session_guest *guest)
{
    return !guest->source && !guest->spec.discovered && !guest->spec.kind->target_is_pid;
}

/* A failure is not reported: it is the same as the last time, or it shows in the source's own note. */
static void reopen(struct vp_session_guests *guests, struct vp_session_guest *guest)
{
    bool is_taken = false;
    VP_EACH (other, &guests->list)
        is_taken |= is_recorded(*other) && are_one(guest, *other);
    guest->spec.name = guest->spec.name || !guest->name[0] ? guest->spec.name : guest->name;
    if (is_taken)
        hang_up(guest);
    else
        open_named(guests, guest, &(struct vp_err){0});
    guest->patience = VP_MIN(2 * guest->patience + VP_SECOND / 2, LONGEST_RETRY);
    guest->retry_at = vp_now() + guest->patience;
}

/* Parts a guest from a source that has ended, which the next renewal frees. */
static void let_go_of_ended(struct vp_session_guests *guests, struct vp_session_guest *guest)
{
    if (!guest->source || !guest->source->ended || guest->source->pinned)
        return;
    uint64_t now = vp_now();
    snprintf(guest->name, sizeof guest->name, "%s", guest->source->name);
    vp_vec_push(&guests->ended, guest->source);
    guest->source = NULL;
    guest->patience = now > guest->retry_at + VP_SECOND * 3 ? 0 : guest->patience;
    guest->retry_at = guest->spec.discovered ? now + REFUSED_RETRY : guest->retry_at;
}

/* A named guest that comes back keeps its name and options, even if a search sees it first. */
static bool reopen_as_named(struct vp_session_guests *guests, const struct vp_found_guest *found)
{
    struct vp_guest_identity identity = identity_of(found);
    VP_EACH (guest, &guests->list) {
        if (guests->plan->awaits_guests)
            let_go_of_ended(guests, *guest);
        if (!is_awaited(*guest))
            continue;
        identify(*guest);
        bool is_it = same_identity(&(*guest)->spec.identity, &identity);
        if (is_it || (*guest)->spec.is_connected)
            reopen(guests, *guest);
        if (is_it && (*guest)->source)
            return true;
    }
    return false;
}

static bool is_this_guest(const struct vp_session_guest *guest, const struct vp_found_guest *found)
{
    const struct vp_guest_spec *spec = &guest->spec;
    struct vp_guest_identity identity = identity_of(found);
    if (is_recorded(guest) && same_identity(&spec->identity, &identity))
        return true;
    if (spec->via == found->kind)
        return strcmp(vp_via_target(spec), found->target) == 0 ||
               strcmp(vp_via_target(spec), found->name) == 0;
    return !guest->gone && !is_awaited(guest) && spec->kind == found->kind &&
           (strcmp(spec->target, found->target) == 0 ||
            (!spec->discovered && strcmp(spec->target, found->name) == 0));
}

/* A VMM listens on its monitor before it makes its vCPUs, so an awaited guest may have been opened too early
 * for open_by_process. */
static void move_to_process(struct vp_session_guests *guests, struct vp_session_guest *guest)
{
    if (!guests->plan->awaits_guests || !guest->by_own_kind || !is_recorded(guest))
        return;
    guest->by_own_kind = false;
    struct vp_source *source = open_by_process(guests, guest);
    if (!source)
        return;
    guest->source->ops->stop(guest->source, NULL);
    vp_vec_push(&guests->ended, guest->source);
    guest->source = source;
    add_source(guests, guest);
}

static void refuse(const struct vp_guest_spec *spec, struct vp_relay_link link)
{
    vp_relay_refuse(link, &spec->discovered->problem);
}

static void add_found(struct vp_session_guests *guests, const struct vp_found_guest *found)
{
    struct vp_session_guest *guest = new_guest(guests, (struct vp_guest_spec){.kind = found->kind});
    vp_vec_push(&guests->list, guest);
    guest->found = *found;
    guest->spec.target = guest->found.target;
    guest->spec.name = found->name[0] ? guest->found.name : NULL;
    guest->spec.discovered = &guest->found;
    guest->spec.identity = identity_of(found);
    guest->spec.router = guests->host->router;
    if (found->problem.kind == VP_E_NONE)
        guest->source = found->kind->open(&guest->spec, guests->machines, &guest->found.problem);
    /* A guest that cannot be read still gets its row in the report, with the reason. */
    struct vp_err err;
    if (!guest->source && !(guest->source = vp_relay_open(&guest->spec, refuse, guests->machines, &err)))
        guests->say("%s; %s", err.cause, err.remedy);
    if (add_source(guests, guest))
        make_name_distinct(guests, guest->source);
}

void vp_session_guests_find(void *context)
{
    struct vp_session_guests *guests = context;
    VP_FREED vp_found_guests running = {0};
    vp_discover_guests(guests->plan->kinds, &running);
    VP_EACH (guest, &guests->list) {
        bool runs = false;
        VP_EACH (found, &running)
            runs |= is_this_guest(*guest, found);
        (*guest)->gone = !runs; /* Its id may now be given to another guest. */
        if (runs)
            move_to_process(guests, *guest);
    }
    VP_EACH (found, &running) {
        bool known = false;
        VP_EACH (guest, &guests->list)
            known |= is_this_guest(*guest, found);
        if (!known && !reopen_as_named(guests, found) && guests->list.count < MAX_GUESTS)
            add_found(guests, found);
    }
}

bool vp_session_guests_open(struct vp_session_guests *guests, struct vp_err *err)
{
    const struct vp_plan *plan = guests->plan;
    VP_EACH (guest, &guests->list) {
        if (open_named(guests, *guest, err))
            continue;
        if (!plan->awaits_guests || !vp_plan_has_host(plan) || err->kind != VP_E_GONE || !is_awaited(*guest))
            return false;
        guests->say("waiting for a guest: %s", err->cause);
    }
    if (plan->all_guests)
        vp_session_guests_find(guests);
    return guests->machines > 0 ||
           vp_fail(err, VP_E_GONE,
                   "see virtprof guests; or add -a, to record the host and the guests that start later",
                   "--all-guests finds no guest");
}

void vp_session_guests_renew(struct vp_session_guests *guests,
                             void (*forget)(void *context, uint32_t machine), void *context)
{
    VP_EACH (guest, &guests->list)
        let_go_of_ended(guests, *guest);
    VP_EACH (ended, &guests->ended) {
        if (!(*ended)->ended)
            continue;
        forget(context, (*ended)->machine);
        vp_vec_filter(source, guests->sources, *source != *ended);
        (*ended)->ops->free(*ended);
        *ended = NULL;
    }
    vp_vec_filter(ended, &guests->ended, *ended != NULL);
    uint64_t now = vp_now();
    size_t kept = 0;
    VP_EACH (each, &guests->list) {
        struct vp_session_guest *guest = *each;
        if (!guest->source && guest->spec.discovered && (guest->gone || now >= guest->retry_at))
            free(guest);
        else
            guests->list.at[kept++] = guest;
    }
    guests->list.count = kept;
    VP_EACH (guest, &guests->list) {
        if (!is_awaited(*guest) || now < (*guest)->retry_at)
            continue;
        if (may_repeat(guests))
            identify(*guest);
        reopen(guests, *guest);
    }
    if (guests->plan->all_guests)
        vp_session_guests_find(guests);
}

void vp_session_guests_free(struct vp_session_guests *guests)
{
    VP_EACH (guest, &guests->list) {
        hang_up(*guest);
        free(*guest);
    }
    vp_vec_free(&guests->list);
    vp_vec_free(&guests->ended);
}
