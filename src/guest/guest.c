#include "guest/guest.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "guest/backlog.h"

enum {
    PROMPT_FINDS = 4,  /* after that many, a guest that keeps changing its kernel has to wait */
    SEARCH_SHARE = 10, /* searching takes at most one part in this many of the time */
};
#define FIRST_SEARCH_PERIOD (10 * VP_MILLISECOND)
#define LAST_SEARCH_PERIOD (250 * VP_MILLISECOND)
#define TOO_LATE (100 * VP_MILLISECOND)
#define LONGEST_WAIT                                                                                         \
    (4 * VP_SECOND) /* for a file; a KVM guest's source gives up on a sample a second later */
#define PATIENCE (3 * VP_SECOND)

enum remark {
    SAID_ENCRYPTED = 1,
    SAID_UNREADABLE = 2,
    SAID_NO_KERNEL = 4,
    SAID_NESTED = 8,
    SAID_HYPERVISOR = 16,
    SAID_NO_TASKS = 32,
    SAID_FOREIGN = 64,
};

struct system {
    const struct vp_guest_system *ops;
    void *state;
};

struct vp_guest {
    struct vp_guest_common common;
    struct vp_lasting lasting;
    struct vp_shared_lines shared;
    unsigned said;

    VP_VEC(struct system) systems; /* that it may run */
    struct system running;         /* `ops` is `unknown` until one is found */
    unsigned finds;
    uint64_t first_search, next_search, search_period;

    struct vp_stack_window windows[VP_MAX_RANGES];
    struct vp_code_copies copies;
    struct vp_backlog backlog;
    struct vp_program_sink programs; /* the caller's */
    struct vp_standstill standstill;
    vp_frames marked;
    uint64_t waits_wanted; /* since when */
    char vcpu_name[32];
};

static const struct vp_guest_system unknown;

/* Tasks that wait are copied here, and not by whoever samples the vCPUs. */
static void keep_program(void *context, uint64_t key, const struct vp_process_program *program)
{
    struct vp_guest *guest = context;
    vp_process_programs_set(&guest->common.processes, key, program);
    if (guest->programs.set)
        guest->programs.set(guest->programs.context, key, program);
}

struct vp_guest *vp_guest_open(const struct vp_guest_system *const *systems,
                               const struct vp_guest_options *options, struct vp_err *err)
{
    struct vp_guest *guest = vp_new(struct vp_guest);
    guest->common.systems = systems;
    guest->common.options = *options;
    guest->backlog.sink = options->names;
    guest->common.options.names = (struct vp_sink){vp_backlog_emit, &guest->backlog};
    guest->running.ops = &unknown;
    guest->common.backlog = &guest->backlog;
    guest->programs = options->programs;
    if (options->waits != VP_WAITS_UNWANTED)
        guest->common.options.programs = (struct vp_program_sink){keep_program, guest};
    bool opened = vp_given_open(&guest->common.given, options->kernel_fd, options->kernel_path, err);
    for (; opened && *systems; systems++) {
        struct system system = {*systems, NULL};
        if (options->hypervisor ? system.ops == options->hypervisor : !system.ops->hypervisor)
            opened = system.ops->open(&guest->common, &system.state, err);
        if (system.state)
            vp_vec_push(&guest->systems, system);
        if (system.state && system.ops->hypervisor)
            guest->running = system;
    }
    if (!opened)
        vp_guest_free(guest);
    return opened ? guest : NULL;
}

static void start_reading(struct vp_guest *guest, uint64_t now)
{
    const struct system *system = &guest->running;
    uint64_t root = system->ops->lasting_root ? system->ops->lasting_root(system->state) : 0;
    vp_ram_start(&guest->common.ram, &guest->common.options.memory, VP_READS_PER_SAMPLE);
    if (root)
        vp_ram_keep_pages(&guest->common.ram, &guest->lasting, root, now);
}

static void release_backlog(struct vp_guest *guest, uint64_t given_up)
{
    for (bool more = !vp_backlog_is_empty(&guest->backlog); more;) {
        start_reading(guest, vp_now());
        more = vp_backlog_release(&guest->backlog, given_up);
    }
}

void vp_guest_take_answer(struct vp_guest *guest)
{
    start_reading(guest, vp_now());
    vp_wishes_take_answer(guest->common.options.wishes);
    vp_guest_catch_up(guest);
}

void vp_guest_catch_up(struct vp_guest *guest)
{
    release_backlog(guest, vp_now() - VP_MIN(vp_now(), LONGEST_WAIT));
}

void vp_guest_stop_waits(struct vp_guest *guest, uint64_t deadline)
{
    if (!guest->running.ops->stop_waits)
        return;
    start_reading(guest, vp_now());
    guest->running.ops->stop_waits(guest->running.state, deadline);
}

void vp_guest_finish_waits(struct vp_guest *guest)
{
    if (guest->running.ops->finish_waits)
        guest->running.ops->finish_waits(guest->running.state);
}

static void release_all(struct vp_guest *guest)
{
    vp_guest_finish_waits(guest);
    release_backlog(guest, UINT64_MAX);
}

void vp_guest_free(struct vp_guest *guest)
{
    if (!guest)
        return;
    release_all(guest);
    vp_backlog_free(&guest->backlog);
    VP_EACH (system, &guest->systems)
        system->ops->free(system->state);
    vp_vec_free(&guest->systems);
    vp_given_close(&guest->common.given);
    vp_vec_free(&guest->common.frames);
    vp_vec_free(&guest->marked);
    vp_process_programs_free(&guest->common.processes);
    vp_code_copies_free(&guest->copies);
    free(guest);
}

static void forget_system(struct vp_guest *guest)
{
    release_all(guest);
    if (guest->running.ops->reset)
        guest->running.ops->reset(guest->running.state);
    if (!guest->running.ops->hypervisor)
        guest->running.ops = &unknown;
    guest->lasting.root = 0;
    guest->first_search = guest->search_period = 0;
}

void vp_guest_reset(struct vp_guest *guest)
{
    forget_system(guest);
    guest->next_search = 0;
}

bool vp_guest_search_again(struct vp_guest *guest)
{
    if (guest->running.ops != &unknown || guest->next_search == 0)
        return false;
    guest->next_search = 0;
    return true;
}

uint64_t vp_guest_capture_version(const struct vp_guest *guest, uint32_t vcpu)
{
    const struct system *system = &guest->running;
    return system->ops->capture_version ? system->ops->capture_version(system->state, vcpu) : 1;
}

void vp_guest_write_capture(const struct vp_guest *guest, uint32_t vcpu, struct vp_builder *b)
{
    struct vp_stack_limits limits = vp_guest_stack_limits(&guest->common.options);
    if (guest->running.ops->write_capture)
        guest->running.ops->write_capture(guest->running.state, vcpu, b);
    else
        vp_write_current_stack(b, &limits);
}

const char *vp_guest_release(const struct vp_guest *guest)
{
    return guest->running.ops->release ? guest->running.ops->release(guest->running.state) : "";
}

const struct vp_err *vp_guest_kernel_refused(const struct vp_guest *guest)
{
    return guest->common.refusal.kind != VP_E_NONE ? &guest->common.refusal : NULL;
}

static void say(struct vp_guest *guest, enum remark remark, const char *text, const char *remedy)
{
    vp_guest_remark(&guest->common, &guest->said, remark, text, remedy);
}

uint64_t vp_guest_tend_waits(struct vp_guest *guest, uint64_t now)
{
    const struct system *system = &guest->running;
    guest->waits_wanted = guest->waits_wanted ? guest->waits_wanted : now;
    if (system->ops->tend_waits) {
        start_reading(guest, now);
        return system->ops->tend_waits(system->state, now);
    }
    bool listing = guest->common.options.waits == VP_WAITS_LISTED;
    if (system->ops == &unknown && (!listing || now - guest->waits_wanted < VP_SECOND))
        return now + 50 * VP_MILLISECOND;
    say(guest, SAID_NO_TASKS, "it runs no Linux kernel that could be found, so tasks that wait are missing",
        system->ops->hypervisor ? "run virtprof on that hypervisor's own host" : "");
    return listing ? 0 : now + VP_SECOND;
}

static void search(struct vp_guest *guest, const struct vp_moment *moment)
{
    uint64_t start = vp_now();
    if (start < guest->next_search)
        return;
    bool found = false;
    VP_EACH (system, &guest->systems)
        if (!found && (found = system->ops->find(system->state, moment)))
            guest->running = *system;
    vp_ram_start(&guest->common.ram, &guest->common.options.memory, VP_READS_PER_SAMPLE);
    uint64_t end = vp_now();
    guest->first_search = guest->first_search ? guest->first_search : start;
    /* Firmware, or a vCPU that was never started, costs nothing to rule out, and must not delay the rest. */
    if (moment->space.paging != VP_PAGING_OFF || guest->common.refusal.kind != VP_E_NONE) {
        guest->search_period =
            VP_MAX(FIRST_SEARCH_PERIOD, VP_MIN(2 * guest->search_period, LAST_SEARCH_PERIOD));
        guest->next_search = found && guest->finds++ < PROMPT_FINDS
                                 ? 0
                                 : end + VP_MAX(guest->search_period, (end - start) * (SEARCH_SHARE - 1));
    }
    if (found || end - guest->first_search < PATIENCE)
        return;
    if (guest->common.given.kind == VP_GIVEN_NOTHING)
        say(guest, SAID_NO_KERNEL,
            "no Linux kernel has shown itself in the guest; until one does, samples have only addresses",
            "if the guest runs something else, add kernel=FILE, its ELF file, to --guest");
    else
        say(guest, SAID_NO_KERNEL,
            "the kernel= file has not been seen running in the guest; until it is, samples have only "
            "addresses",
            "give kernel= the ELF file that the guest runs, with its symbols");
}

/* Does this vCPU run the system that we know? Looks for one if there is none. */
static bool runs_known_system(struct vp_guest *guest, const struct vp_moment *moment)
{
    const struct system *system = &guest->running;
    enum vp_system_check check =
        system->ops->check ? system->ops->check(system->state, moment) : VP_SYSTEM_RUNS;
    if (check == VP_SYSTEM_GONE)
        forget_system(guest);
    if (system->ops == &unknown)
        search(guest, moment);
    return system->ops != &unknown && check != VP_SYSTEM_ELSEWHERE;
}

/* The hypervisor in whose code the vCPU is, though the options name none; or NULL. */
static const struct vp_hypervisor_facts *hypervisor_at(const struct vp_guest *guest,
                                                       const struct vp_moment *moment)
{
    for (const struct vp_guest_system *const *system = guest->common.systems; *system; system++)
        if ((*system)->hypervisor && (*system)->hypervisor->owns(moment->state->registers.abi, moment->pc) &&
            !(moment->state->flags & VP_VCPU_NESTED))
            return (*system)->hypervisor;
    return NULL;
}

/* Why nothing at all can be said of this vCPU; VP_NAMED if something may be. */
static enum vp_unnamed obstacle(struct vp_guest *guest, const struct vp_moment *moment)
{
    uint8_t byte;
    if (moment->state->flags & VP_VCPU_ENCRYPTED) {
        say(guest, SAID_ENCRYPTED, "the guest's memory is encrypted, so its samples have no names",
            "run virtprof-agent in the guest");
        return VP_UNNAMED_GUEST_UNREADABLE;
    }
    if (moment->state->flags & VP_VCPU_NESTED) {
        say(guest, SAID_NESTED, "the guest runs guests of its own, whose samples have no names",
            "run virtprof inside the outer guest");
        return VP_UNNAMED_NESTED_GUEST;
    }
    /* A program of that kind still has its task. */
    if ((moment->state->flags & (VP_VCPU_FOREIGN_CODE | VP_VCPU_USER)) == VP_VCPU_FOREIGN_CODE) {
        say(guest, SAID_FOREIGN, "the guest runs a 32-bit Arm kernel, whose samples have no names",
            "boot an arm64 kernel");
        return VP_UNNAMED_FOREIGN_CODE;
    }
    const struct vp_hypervisor_facts *hypervisor = hypervisor_at(guest, moment);
    if (hypervisor) {
        say(guest, SAID_HYPERVISOR, hypervisor->note, hypervisor->remedy);
        return VP_UNNAMED_HYPERVISOR_UNKNOWN;
    }
    if (moment->space.paging != VP_PAGING_OFF && !moment->late &&
        !vp_ram_read(&guest->common.ram, vp_space_table(&moment->space), &byte, 1)) {
        say(guest, SAID_UNREADABLE,
            "the guest's page tables are in memory that cannot be read, so some samples have no names",
            "run virtprof-agent in the guest");
        return VP_UNNAMED_GUEST_UNREADABLE;
    }
    return vp_arch_of(moment->state->registers.abi) ? VP_NAMED : VP_UNNAMED_GUEST_KERNEL_UNKNOWN;
}

static void resolve_frames(struct vp_guest *guest, const struct vp_moment *moment, struct vp_sample *out)
{
    enum vp_unnamed why = obstacle(guest, moment);
    if (why == VP_NAMED && runs_known_system(guest, moment)) {
        guest->running.ops->resolve(guest->running.state, moment, out);
        return;
    }
    out->mode = why == VP_UNNAMED_HYPERVISOR_UNKNOWN ? VP_MODE_HYPERVISOR : out->mode;
    out->end = VP_END_GUEST_UNKNOWN;
    vp_vec_push(&guest->common.frames,
                (struct vp_frame){.address = moment->pc,
                                  .mode = out->mode,
                                  .unnamed = why == VP_NAMED ? VP_UNNAMED_GUEST_KERNEL_UNKNOWN : why});
}

/* A program's code is copied by its system, which knows where that lies. */
static void copy_kernel_code(struct vp_guest *guest, const struct vp_moment *moment)
{
    const struct vp_frame *leaf = guest->common.frames.at;
    bool in_kernel = leaf->image && leaf->image->kind == VP_IMAGE_KERNEL;
    uint8_t *room = in_kernel ? vp_code_copies_room(&guest->copies, leaf) : NULL;
    if (room && vp_space_read(&moment->space, leaf->address - leaf->symbol_offset, room, leaf->symbol_size))
        vp_code_copies_filled(&guest->copies, moment->state->registers.abi);
}

void vp_guest_expect_standstill(struct vp_guest *guest, const struct vp_standstill *standstill)
{
    guest->standstill = *standstill;
}

/* The frames so far, if any, stay under the marks: they are what would have run. */
static void mark_standstill(struct vp_guest *guest, unsigned mode, struct vp_sample *out)
{
    guest->marked.count = 0;
    vp_standstill_push_marks(&guest->marked, 0, mode,
                             mode == guest->standstill.mode ? guest->standstill.cause : "");
    VP_EACH (frame, &guest->common.frames)
        vp_vec_push(&guest->marked, *frame);
    out->mode = (uint8_t)mode;
    out->task = vp_standstill_task(mode);
    out->frames = guest->marked.at;
    out->depth = guest->marked.count;
    out->end = guest->common.frames.count > 0 ? out->end : VP_END_COMPLETE;
}

/* VP_MODE_USER if the vCPU runs. */
static unsigned standstill_of(const struct vp_guest *guest, const struct vp_moment *moment)
{
    const struct system *system = &guest->running;
    uint32_t flags = moment->state->flags;
    if (vp_mode_stands_still(guest->standstill.mode))
        return guest->standstill.mode;
    if (!(flags & VP_VCPU_HALTED))
        return (flags & VP_VCPU_WAITING) && !(flags & VP_VCPU_WARM_UP) ? VP_MODE_STEAL : VP_MODE_USER;
    return system->ops->waits_for_io && system->ops->waits_for_io(system->state, moment) ? VP_MODE_IOWAIT
                                                                                         : VP_MODE_IDLE;
}

void vp_guest_resolve_counted(struct vp_guest *guest, const struct vp_counted *counted, struct vp_sample *out)
{
    start_reading(guest, vp_now());
    snprintf(guest->vcpu_name, sizeof guest->vcpu_name, "[vcpu %" PRIu32 "]", counted->vcpu);
    *out = (struct vp_sample){
        .time = counted->time,
        .weight = counted->weight,
        .cpu = counted->vcpu,
        .event = counted->event,
        .mode = counted->mode,
        .end = counted->traced ? VP_END_HYPERVISOR_GAVE_NO_MORE : VP_END_NOT_RECORDED,
        .task = {VP_NO_TASK, VP_NO_TASK, guest->vcpu_name, guest->vcpu_name, ""},
    };
    guest->common.frames.count = 0;
    if (guest->running.ops->resolve_counted)
        guest->running.ops->resolve_counted(guest->running.state, counted, &out->task);
    bool in_hypervisor = counted->mode == VP_MODE_HYPERVISOR;
    for (size_t i = guest->common.frames.count; i < (in_hypervisor ? counted->depth : 1u); i++)
        vp_vec_push(&guest->common.frames,
                    (struct vp_frame){.address = counted->addresses[i] - (i > 0),
                                      .mode = counted->mode,
                                      .unnamed = in_hypervisor ? VP_UNNAMED_HYPERVISOR_UNKNOWN
                                                               : VP_UNNAMED_GUEST_KERNEL_UNKNOWN});
    out->frames = guest->common.frames.at;
    out->depth = guest->common.frames.count;
}

/* Without the stack pointer or a hold, the walk's own reason for its end is not the true one. */
static struct vp_end_rule end_rule(const struct vp_guest *guest, const struct vp_vcpu_state *state,
                                   bool has_sp)
{
    if (!guest->common.options.stacks)
        return (struct vp_end_rule){VP_END_NOT_RECORDED, VP_END_NOT_RECORDED};
    if (state->flags & VP_VCPU_FOREIGN_CODE)
        return (struct vp_end_rule){VP_END_FOREIGN_CODE, VP_END_FOREIGN_CODE};
    bool held = state->flags & VP_VCPU_HELD;
    uint8_t end = held ? VP_END_COUNT : VP_END_GUEST_NOT_HELD;
    return (struct vp_end_rule){
        !has_sp && (held || (state->flags & VP_VCPU_PC_ONLY)) ? VP_END_NO_VCPU_STATE : end, end};
}

static struct vp_end_rule resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot,
                                  struct vp_postponed **postponed, struct vp_sample *out)
{
    static const struct vp_end_rule as_it_is = {VP_END_COUNT, VP_END_COUNT};
    const struct vp_vcpu_state *state = &snapshot->state;
    const struct vp_arch *arch = vp_arch_of(state->registers.abi);
    bool halted = state->flags & VP_VCPU_HALTED, held = state->flags & VP_VCPU_HELD;
    bool has_sp = arch && vp_register_known(&state->registers, arch->sp);
    uint64_t now = vp_now(), pc = arch ? state->registers.value[arch->pc] : 0;
    struct vp_moment moment = {
        .snapshot = snapshot,
        .state = state,
        .space = vp_vcpu_space(&guest->common.ram, state, pc),
        .pc = pc,
        .task = snapshot->task,
        .copied = vp_snapshot_windows(snapshot, guest->windows),
        .stacks = guest->common.options.stacks && held && !halted && arch &&
                  (has_sp || (state->flags & VP_VCPU_USER)),
        .late = !held && !(state->flags & VP_VCPU_PC_ONLY) && now > state->time + TOO_LATE,
        .copies = &guest->copies,
        .postponed = postponed,
    };
    start_reading(guest, now);
    guest->common.frames.count = 0;
    if (guest->running.ops->hypervisor) {
        guest->running.ops->resolve(guest->running.state, &moment, out);
        return as_it_is;
    }
    if (state->flags & VP_VCPU_BATCHED)
        vp_ram_share(&guest->common.ram, &guest->shared, state->time, now);
    snprintf(guest->vcpu_name, sizeof guest->vcpu_name, "[vcpu %" PRIu32 "]", state->vcpu);
    *out = (struct vp_sample){
        .time = state->time,
        .weight = state->weight,
        .cpu = state->vcpu,
        .mode = state->flags & VP_VCPU_USER ? VP_MODE_USER : VP_MODE_KERNEL,
        .task = {VP_NO_TASK, VP_NO_TASK, guest->vcpu_name, guest->vcpu_name, ""},
    };
    unsigned standstill = standstill_of(guest, &moment);
    if (standstill != VP_MODE_USER && (state->flags & (VP_VCPU_WAITING | VP_VCPU_NO_REGISTERS))) {
        mark_standstill(guest, standstill, out);
        return as_it_is;
    }
    moment.copies = standstill == VP_MODE_USER ? moment.copies : NULL;
    resolve_frames(guest, &moment, out);
    out->frames = guest->common.frames.at;
    out->depth = guest->common.frames.count;
    if (moment.copies && !moment.late)
        copy_kernel_code(guest, &moment);
    out->code = vp_code_copies_take(&guest->copies);
    if (standstill == VP_MODE_IDLE) {
        out->mode = VP_MODE_IDLE;
        out->task = vp_standstill_task(VP_MODE_IDLE);
        out->end = VP_END_COMPLETE;
    } else if (standstill != VP_MODE_USER) {
        guest->common.frames.count *= !halted;
        mark_standstill(guest, standstill, out);
    }
    return halted ? as_it_is : end_rule(guest, state, has_sp);
}

bool vp_guest_resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot, struct vp_sample *out)
{
    struct vp_postponed *postponed = NULL;
    bool may_wait = guest->common.options.wishes && !(snapshot->state.flags & VP_VCPU_WARM_UP);
    struct vp_end_rule rule = resolve(guest, snapshot, may_wait ? &postponed : NULL, out);
    guest->standstill.mode = VP_MODE_USER;
    out->end = vp_end_by_rule(rule, out->depth, out->end);
    if (!may_wait || (!postponed && vp_backlog_is_empty(&guest->backlog)))
        return true;
    vp_backlog_add(&guest->backlog, out, postponed, rule);
    return false;
}
