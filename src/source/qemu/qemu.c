#include "source/qemu/qemu.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"
#include "base/remedy.h"
#include "base/socket.h"
#include "relay/hold.h"
#include "relay/probe.h"
#include "relay/vcpu_thread.h"
#include "source/qemu/block.h"
#include "source/qemu/cpu.h"
#include "source/qemu/monitor.h"
#include "source/qemu/qmp.h"
#include "source/qemu/still.h"
#include "source/socket_identity.h"
#include "unwind/arch.h"

#define FIRST_RETRY (100 * VP_MILLISECOND)
#define LAST_RETRY (4 * VP_SECOND)
#define LONGEST_TABLE_SEARCH (30 * VP_SECOND)
enum { TABLE_SEARCH_SHARE = 10 }; /* searches take at most one part in this many of the time */

#define MOST_UNSAMPLED_WAIT ((int64_t)(300 * VP_MILLISECOND))

const struct vp_qemu_cpu_ops *const vp_qemu_cpus[] = {&vp_qemu_x86, &vp_qemu_arm64, NULL};

struct vcpu {
    int index;    /* QEMU's; -1 for a gap */
    pid_t thread; /* as we see it; 0 if we do not */
    struct vp_emulated_cpu where;
    struct vp_stillness still;
    struct vp_vcpu_state halted; /* as the monitor last showed it, if it was halted and its thread asleep */
    uint64_t retry_at, retry_interval;
    int status;             /* its thread's stat file; -1 until it is needed */
    uint64_t waited;        /* on run queues, as far as that has gone into: */
    int64_t unsampled_wait; /* what no sample has stood for yet */
};

struct qemu {
    struct vp_hv hv;
    struct vp_qmp qmp;
    const struct vp_qemu_cpu_ops *cpu;
    struct vp_guest_memory process;
    struct vp_holder holder;
    struct vp_quotas quotas;
    struct vp_host_neighbours neighbours;
    bool emulated, can_hold, encrypted, lists_tasks;
    bool status_stale, devices_stale, was_reset;
    VP_VEC(struct vcpu) vcpus;
    struct vcpu *asked;
    uint64_t last_reset;
    struct vp_kernel_tables tables; /* if the monitor shows none */
    uint64_t next_table_search;
};

static bool read_process(void *context, uint64_t address, void *out, size_t count)
{
    const struct qemu *qemu = context;
    /* One copy instead of two, where our pointers are as wide as QEMU's. */
    struct iovec ours = {out, count}, theirs = {(void *)(uintptr_t)address, count};
    return (address == (uintptr_t)address &&
            process_vm_readv(qemu->qmp.peer, &ours, 1, &theirs, 1, 0) == (ssize_t)count) ||
           vp_read_at(qemu->hv.memory_fd, address, out, count);
}

static bool read_through_monitor(void *context, uint64_t address, void *out, size_t count)
{
    struct qemu *qemu = context;
    size_t skipped = address % 8, word_count = (skipped + count + 7) / 8;
    VP_FREED uint64_t *words = vp_alloc(word_count, sizeof *words);
    VP_FREED char *text = vp_qmp_human(&qemu->qmp, -1, "xp /%zugx 0x%" PRIx64, word_count, address - skipped);
    if (!text || !vp_monitor_parse_words(text, words, word_count))
        return false;
    memcpy(out, (char *)words + skipped, count);
    return true;
}

/* Through the map even when the monitor reads for us: to read a device's registers could upset it. */
static bool read_ram(void *context, uint64_t address, void *out, size_t count)
{
    struct qemu *qemu = context;
    struct vp_bytes host = {qemu->hv.memory_fd >= 0 ? read_process : read_through_monitor, qemu, UINT64_MAX};
    return vp_ram_map_read(&qemu->hv.ram, host, address, out, count);
}

static void map_ram(struct qemu *qemu)
{
    VP_FREED char *tree = vp_qmp_human(&qemu->qmp, -1, "info mtree -f");
    if (!tree)
        return;
    struct vp_ram_map found, *ram = &qemu->hv.ram;
    vp_monitor_parse_ram(tree, &found);
    ram->count = 0;
    for (struct vp_ram_region *region = found.regions; region < found.regions + found.count; region++) {
        region->host_address = region->start;
        if (qemu->hv.memory_fd >= 0) {
            VP_FREED char *answer = vp_qmp_human(&qemu->qmp, -1, "gpa2hva 0x%" PRIx64, region->start);
            region->host_address = answer ? vp_monitor_parse_host_address(answer) : 0;
        }
        if (region->host_address || qemu->hv.memory_fd < 0)
            ram->regions[ram->count++] = *region;
    }
}

static void forget_vcpus(struct qemu *qemu)
{
    VP_EACH (vcpu, &qemu->vcpus)
        vp_fd_drop(&vcpu->status);
    qemu->vcpus.count = 0;
}

static bool list_vcpus(struct qemu *qemu)
{
    VP_JSON list = vp_qmp_call(&qemu->qmp, "query-cpus-fast", NULL);
    if (json_array_size(list) == 0)
        return false;
    forget_vcpus(qemu);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t index = json_integer_value(json_object_get(json_array_get(list, i), "cpu-index"));
        json_int_t thread = json_integer_value(json_object_get(json_array_get(list, i), "thread-id"));
        if (index < 0 || index >= VP_MAX_VCPUS)
            continue;
        while (qemu->vcpus.count <= (size_t)index)
            vp_vec_push(&qemu->vcpus, (struct vcpu){.index = -1, .status = -1});
        qemu->vcpus.at[index] = (struct vcpu){
            .index = (int)index,
            .status = -1,
            .thread = (pid_t)vp_proc_thread_by_inner_id((uint32_t)qemu->qmp.peer, (uint32_t)thread)};
    }
    qemu->hv.vcpus = (uint32_t)qemu->vcpus.count;
    qemu->hv.absent_vcpus = 0;
    VP_EACH (vcpu, &qemu->vcpus)
        qemu->hv.absent_vcpus += vcpu->index < 0;
    return qemu->vcpus.count > 0;
}

static void on_event(void *context, const char *name)
{
    static const char *const plugging[] = {"DEVICE_DELETED", "ACPI_DEVICE_OST", "MEMORY_DEVICE_SIZE_CHANGE"};
    static const char *const pausing[] = {"STOP", "RESUME", "SUSPEND", "WAKEUP", "SHUTDOWN", "RESET"};
    struct qemu *qemu = context;
    for (size_t i = 0; i < VP_COUNT(plugging); i++)
        qemu->devices_stale |= strcmp(name, plugging[i]) == 0;
    for (size_t i = 0; i < VP_COUNT(pausing); i++)
        qemu->status_stale |= strcmp(name, pausing[i]) == 0;
    qemu->was_reset |= strcmp(name, "RESET") == 0;
}

static bool update(struct vp_hv *hv, struct vp_err *err)
{
    struct qemu *qemu = (struct qemu *)hv;
    vp_qmp_poll(&qemu->qmp);
    if (qemu->was_reset) {
        qemu->was_reset = false;
        /* The firmware may reset once more before a kernel is there. */
        if (vp_now() - qemu->last_reset > VP_SECOND)
            vp_hv_note(&qemu->hv, "it rebooted; the recording goes on", "");
        qemu->last_reset = vp_now();
        qemu->tables.root = 0;
        hv->listener.reset(hv->listener.context);
    }
    if (qemu->devices_stale) {
        qemu->devices_stale = !list_vcpus(qemu);
        map_ram(qemu);
        hv->listener.changed(hv->listener.context);
    }
    if (qemu->status_stale) {
        qemu->status_stale = false;
        VP_JSON status = vp_qmp_call(&qemu->qmp, "query-status", NULL);
        qemu->status_stale |= !status;
        hv->running = json_is_true(json_object_get(status, "running"));
    }
    return !qemu->qmp.closed || vp_fail(err, VP_E_GONE, NULL, "QEMU has quit, so the guest's part ends here");
}

static char *show_registers(void *context)
{
    struct qemu *qemu = context;
    return vp_qmp_human(&qemu->qmp, qemu->asked->index, "info registers");
}

static bool is_located(struct qemu *qemu, struct vcpu *vcpu)
{
    if (vcpu->where.registers || !qemu->can_hold || !vcpu->thread || vp_now() < vcpu->retry_at)
        return vcpu->where.registers != 0;
    struct vp_emulator_access access = {qemu->qmp.peer, qemu->process,   &qemu->hv.ram, show_registers,
                                        qemu,           qemu->hv.memory, NULL};
    VP_EACH (other, &qemu->vcpus)
        access.sibling = other->where.registers ? &other->where : access.sibling;
    bool found = qemu->cpu->find(&access, &vcpu->where);
    vcpu->retry_interval = VP_MIN(vcpu->retry_interval * 3 / 2 + FIRST_RETRY, LAST_RETRY);
    vcpu->retry_at = vp_now() + vcpu->retry_interval;
    return found;
}

static uint32_t flags_of_machine(const struct qemu *qemu)
{
    return (qemu->emulated ? VP_VCPU_PC_LAGS : 0) | (qemu->encrypted ? VP_VCPU_ENCRYPTED : 0);
}

/* Leaves `out` as it was if it fails. */
static bool read_state(const struct qemu *qemu, const struct vcpu *vcpu, struct vp_vcpu_state *out)
{
    if (!qemu->cpu->read(&qemu->process, &vcpu->where, out))
        return false;
    out->flags |= flags_of_machine(qemu);
    return true;
}

/* For a vCPU whose thread was off the CPU. False if it has run meanwhile, and the copy may be torn. */
static bool copy_unheld(struct qemu *qemu, const struct vcpu *vcpu, const struct vp_capture_program *program,
                        struct vp_snapshot *out)
{
    struct vp_vcpu_state after;
    if (!read_state(qemu, vcpu, &out->state))
        return false;
    out->state.flags |= VP_VCPU_HELD;
    vp_hv_capture(&qemu->hv, program, out);
    return read_state(qemu, vcpu, &after) && after.page_root == out->state.page_root &&
           after.kernel_root == out->state.kernel_root &&
           memcmp(&after.registers, &out->state.registers, sizeof after.registers) == 0 &&
           vp_still_end(&vcpu->still, qemu->qmp.peer, vcpu->thread);
}

/* Its state is 0 if that cannot be read. */
static struct vp_proc_status status_of(struct qemu *qemu, struct vcpu *vcpu)
{
    struct vp_proc_status status;
    if (vcpu->status < 0)
        vcpu->status = vp_openf(O_RDONLY, "/proc/%d/task/%d/stat", qemu->qmp.peer, vcpu->thread);
    return vp_proc_status_from(vcpu->status, &status) ? status : (struct vp_proc_status){0};
}

static void note_wait(struct vcpu *vcpu)
{
    if (vcpu->waited && vcpu->still.waited > vcpu->waited)
        vcpu->unsampled_wait += (int64_t)(vcpu->still.waited - vcpu->waited);
    vcpu->unsampled_wait = VP_MAX(VP_MIN(vcpu->unsampled_wait, MOST_UNSAMPLED_WAIT), -MOST_UNSAMPLED_WAIT);
    vcpu->waited = vcpu->still.waited;
}

/* A thread that waits for our own CPU may do so only because we have come to look. The scheduler's account of
 * its waits then tells how many such samples are steal. */
static void explain_standstill(struct qemu *qemu, struct vcpu *vcpu, enum vp_thread_place place, bool halted)
{
    if (place == VP_THREAD_ASLEEP && !halted && qemu->hv.running)
        qemu->hv.standstill = vp_explain_sleep((uint32_t)qemu->qmp.peer, (uint32_t)vcpu->thread);
    if (place != VP_THREAD_QUEUED)
        return;
    uint32_t cpu = status_of(qemu, vcpu).cpu;
    if (cpu == (uint32_t)sched_getcpu() && vcpu->unsampled_wait < (int64_t)qemu->hv.period / 2)
        return;
    vcpu->unsampled_wait -= (int64_t)qemu->hv.period;
    qemu->hv.standstill =
        vp_explain_wait(&qemu->quotas, &qemu->neighbours, (uint32_t)vcpu->thread, cpu, qemu->hv.period);
}

static enum vp_hv_result snapshot_held(struct qemu *qemu, struct vcpu *vcpu,
                                       const struct vp_capture_program *program, struct vp_snapshot *out)
{
    if (!read_state(qemu, vcpu, &out->state))
        return VP_HV_FAILED;
    /* A list of tasks wants the stack of a vCPU that has halted for good, too. */
    bool halted = !qemu->lists_tasks && !(out->state.flags & VP_VCPU_NESTED) &&
                  vp_capture_is_halted(&qemu->hv.memory, &out->state);
    if (halted) {
        out->state.flags |= VP_VCPU_HALTED;
        vp_hv_capture(&qemu->hv, program, out);
        if (status_of(qemu, vcpu).state != 'R')
            return VP_HV_TAKEN;
    }
    enum vp_thread_place place = vp_still_begin(&vcpu->still, qemu->qmp.peer, vcpu->thread);
    note_wait(vcpu);
    if (place == VP_THREAD_STOPPED && !qemu->lists_tasks)
        return VP_HV_ABSENT;
    if (halted || (place != VP_THREAD_MAY_RUN && copy_unheld(qemu, vcpu, program, out))) {
        explain_standstill(qemu, vcpu, place, out->state.flags & VP_VCPU_HALTED);
        return VP_HV_TAKEN;
    }
    if (!qemu->hv.may_hold)
        return VP_HV_OVER_BUDGET;
    enum vp_hold hold = vp_hold_begin(&qemu->holder, qemu->qmp.peer, vcpu->thread);
    if (hold == VP_HOLD_STOPPED)
        return VP_HV_ABSENT;
    /* With a debugger attached there is no hold, but still an address. */
    bool held = hold == VP_HOLD_TAKEN && read_state(qemu, vcpu, &out->state);
    out->state.flags = held ? out->state.flags | VP_VCPU_HELD : out->state.flags & ~(uint32_t)VP_VCPU_HELD;
    vp_hv_capture(&qemu->hv, program, out);
    if (hold != VP_HOLD_TAKEN)
        return VP_HV_TAKEN;
    vp_hold_end(&qemu->holder);
    qemu->hv.held_for = qemu->holder.length;
    return VP_HV_TAKEN_HELD;
}

/* A vCPU that can be held will soon show its own, unless it runs and its state has long been sought in vain.
 */
static void lend_tables(struct qemu *qemu, const struct vcpu *vcpu, struct vp_vcpu_state *state)
{
    uint64_t start = vp_now();
    bool needed = !qemu->can_hold || (vcpu->retry_interval == LAST_RETRY && !(state->flags & VP_VCPU_HALTED));
    if (!qemu->tables.root && needed && start >= qemu->next_table_search) {
        struct vp_kernel_tables found;
        if (qemu->cpu->find_tables(&qemu->hv.memory, &qemu->hv.ram, start + LONGEST_TABLE_SEARCH, &found))
            qemu->tables = found;
        qemu->next_table_search = start + (vp_now() - start) * TABLE_SEARCH_SHARE;
    }
    if (qemu->tables.root)
        vp_lend_tables(&qemu->tables, state);
}

/* A vCPU that was never started cannot be located, and to ask the monitor about it each time slows all
 * sampling. */
static bool ask_monitor(struct qemu *qemu, struct vcpu *vcpu, struct vp_vcpu_state *out)
{
    if ((vcpu->halted.flags & VP_VCPU_HALTED) && vp_still_end(&vcpu->still, qemu->qmp.peer, vcpu->thread)) {
        *out = vcpu->halted;
        return true;
    }
    bool asleep = qemu->can_hold && vcpu->thread &&
                  vp_still_begin(&vcpu->still, qemu->qmp.peer, vcpu->thread) == VP_THREAD_ASLEEP;
    VP_FREED char *text = show_registers(qemu);
    bool shown = text && qemu->cpu->parse(text, out);
    vcpu->halted = shown && asleep ? *out : (struct vp_vcpu_state){0};
    return shown;
}

static enum vp_hv_result snapshot(struct vp_hv *hv, uint32_t number, const struct vp_capture_program *program,
                                  struct vp_snapshot *out)
{
    struct qemu *qemu = (struct qemu *)hv;
    struct vcpu *vcpu = qemu->asked = &qemu->vcpus.at[number];
    if (vcpu->index < 0)
        return VP_HV_ABSENT;
    if (is_located(qemu, vcpu))
        return snapshot_held(qemu, vcpu, program, out);
    if (!ask_monitor(qemu, vcpu, &out->state))
        return qemu->qmp.closed ? VP_HV_ABSENT : VP_HV_FAILED;
    out->state.flags |= flags_of_machine(qemu) | (hv->running ? 0 : VP_VCPU_HELD);
    if (qemu->cpu->find_tables)
        lend_tables(qemu, vcpu, &out->state);
    vp_hv_capture(hv, program, out);
    return VP_HV_TAKEN;
}

static void choose_method(struct qemu *qemu)
{
    /* A proxy may be what listens on the socket: QEMU is the process that has the vCPUs' threads. */
    if (qemu->vcpus.at[qemu->vcpus.count - 1].thread)
        qemu->hv.memory_fd = vp_openf(O_RDONLY, "/proc/%d/mem", qemu->qmp.peer);
    bool direct = qemu->hv.memory_fd >= 0;
    VP_JSON sev = vp_qmp_call(&qemu->qmp, "query-sev", NULL);
    qemu->encrypted = json_is_true(json_object_get(sev, "enabled"));
    qemu->can_hold = direct && qemu->emulated && vp_holder_init(&qemu->holder);
    qemu->hv.method = qemu->can_hold ? "vCPU threads held, memory read directly"
                      : direct       ? "registers through QMP, memory read directly"
                                     : "registers and memory through QMP";
    if (!direct)
        vp_hv_note(
            &qemu->hv,
            "QEMU's process may not be traced, so it is read through QMP, more slowly and without stacks",
            VP_NEEDS_ROOT("run as root, or as QEMU's user with kernel.yama.ptrace_scope=0"));
    else if (!qemu->can_hold)
        vp_hv_note(&qemu->hv, "its vCPUs run in hardware and are not held, so its samples have no stacks",
                   VP_REMEDY("record it as kvm:PID, as root; or run virtprof-agent in the guest",
                             "record it as kvm:PID; or run virtprof-agent in the guest"));
}

static void list_disks(struct vp_hv *hv, struct vp_disk_source *out)
{
    struct qemu *qemu = (struct qemu *)hv;
    VP_JSON devices = vp_qmp_call(&qemu->qmp, "query-block", NULL);
    out->pid = hv->memory_fd >= 0 ? (uint32_t)qemu->qmp.peer : 0;
    vp_qemu_name_images(devices, out);
}

static void detach(struct vp_hv *hv)
{
    struct qemu *qemu = (struct qemu *)hv;
    vp_qmp_close(&qemu->qmp);
    vp_fd_drop(&hv->memory_fd);
    forget_vcpus(qemu);
    vp_vec_free(&qemu->vcpus);
    vp_quotas_free(&qemu->quotas);
    vp_host_neighbours_free(&qemu->neighbours);
    free(qemu);
}

/* The CPU of an arm64 guest looks like a 32-bit one while it runs such a program. */
static bool is_foreign(struct qemu *qemu, const struct vp_vcpu_state *state)
{
    if (!(state->flags & VP_VCPU_FOREIGN_CODE))
        return false;
    VP_JSON target = vp_qmp_call(&qemu->qmp, "query-target", NULL);
    const char *name = json_string_value(json_object_get(target, "arch"));
    return !(state->flags & VP_VCPU_USER) || !name ||
           strcmp(name, vp_arch_of(state->registers.abi)->name) != 0;
}

static bool inspect(struct qemu *qemu, const struct vp_guest_spec *spec, struct vp_err *err)
{
    const char *socket = spec->target;
    if (!list_vcpus(qemu))
        return vp_fail(err, VP_E_UNSUPPORTED,
                       "give the QMP socket of a virtual machine, in QEMU 2.12 or later", "%s lists no vCPUs",
                       socket);
    VP_FREED char *translator = vp_qmp_human(&qemu->qmp, -1, "info jit");
    qemu->emulated = translator && strstr(translator, "Translation buffer");
    if (spec->no_hold && !qemu->emulated)
        return vp_fail(err, VP_E_USAGE, "record it as kvm:PID, or leave out --no-hold",
                       "the monitor at %s stops a vCPU to show its registers", socket);
    qemu->asked = &qemu->vcpus.at[qemu->vcpus.count - 1];
    VP_FREED char *registers = show_registers(qemu);
    struct vp_vcpu_state state = {0};
    for (const struct vp_qemu_cpu_ops *const *cpu = vp_qemu_cpus; registers && !qemu->cpu && *cpu; cpu++)
        qemu->cpu = (*cpu)->parse(registers, &state) ? *cpu : NULL;
    if (!qemu->cpu || is_foreign(qemu, &state))
        return vp_fail(err, VP_E_UNSUPPORTED, "only x86 and arm64 guests can be sampled from outside",
                       qemu->cpu ? "%s is a 32-bit Arm guest" : "%s shows no x86 or arm64 registers", socket);
    VP_JSON name = vp_qmp_call(&qemu->qmp, "query-name", NULL);
    const char *text = json_string_value(json_object_get(name, "name"));
    snprintf(qemu->hv.name, sizeof qemu->hv.name, "%s", text ? text : "");
    choose_method(qemu);
    map_ram(qemu);
    qemu->quotas.pid = (uint32_t)qemu->qmp.peer;
    VP_EACH (vcpu, &qemu->vcpus)
        if (qemu->can_hold && vcpu->thread)
            vp_quotas_meet(&qemu->quotas, (uint32_t)vcpu->thread);
    if (qemu->can_hold)
        vp_host_neighbours_start(&qemu->neighbours);
    return update(&qemu->hv, err);
}

static struct vp_hv *attach(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err)
{
    struct qemu *qemu = vp_new(struct qemu);
    qemu->hv.listener = *listener;
    qemu->hv.memory = (struct vp_guest_memory){read_ram, qemu};
    qemu->hv.memory_fd = -1;
    qemu->process = (struct vp_guest_memory){read_process, qemu};
    qemu->qmp = (struct vp_qmp){.on_event = on_event, .context = qemu};
    qemu->status_stale = true;
    qemu->lists_tasks = spec->waits == VP_WAITS_LISTED;
    qemu->neighbours.namer = spec->namer;
    if (!vp_qmp_connect(&qemu->qmp, spec, err) || !inspect(qemu, spec, err)) {
        detach(&qemu->hv);
        return NULL;
    }
    qemu->hv.event_fd = qemu->qmp.fd;
    return &qemu->hv;
}

static const struct vp_hv_ops ops = {
    .attach = attach, .update = update, .snapshot = snapshot, .list_disks = list_disks, .detach = detach};

static void identify(struct vp_guest_spec *spec)
{
    vp_identify_by_socket(spec, spec->target);
}

static uint32_t process_of(const char *target, struct vp_err *err)
{
    VP_CLOSED int monitor = vp_connect_unix(target, "give the socket of QEMU's -qmp option", err);
    struct ucred peer = {0};
    if (monitor >= 0 &&
        (getsockopt(monitor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0 || !peer.pid))
        vp_err_set(err, VP_E_GONE, "give QEMU's process with -p", "cannot tell which process listens on %s",
                   target);
    return (uint32_t)peer.pid;
}

const struct vp_guest_kind vp_qemu_kind = {
    .name = "qemu",
    .sampling = VP_SAMPLED_BY_PAUSES,
    .open = vp_probe_open,
    .hv = &ops,
    .identify = identify,
    .process_of = process_of,
};
