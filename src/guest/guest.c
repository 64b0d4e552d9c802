#include "guest/guest.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "guest/linux/capture.h"
#include "guest/linux/given.h"
#include "guest/linux/linux.h"
#include "guest/program.h"
#include "guest/xen/host.h"

enum {
    READS_PER_SAMPLE = 1 << 20,
    READS_PER_SEARCH = 1 << 22,
    MAX_DOUBTS = 16,   /* samples in a row that do not show the kernel, before it is looked for anew */
    PROMPT_FINDS = 4,  /* after that many, a guest that keeps changing its kernel has to wait */
    SEARCH_SHARE = 10, /* searching takes at most one part in this many of the time */
};
#define FIRST_SEARCH_PERIOD (10 * VP_MILLISECOND)
#define LAST_SEARCH_PERIOD (250 * VP_MILLISECOND)
#define TOO_LATE (100 * VP_MILLISECOND)
#define PATIENCE (3 * VP_SECOND)

enum remark {
    SAID_ENCRYPTED = 1,
    SAID_UNREADABLE = 2,
    SAID_NO_KERNEL = 4,
    SAID_NO_LAYOUT = 8,
    SAID_NESTED = 16,
    SAID_XEN = 32,
};

struct vp_guest {
    struct vp_guest_options options;
    struct vp_ram ram;
    struct vp_lasting lasting;
    struct vp_shared_lines shared;
    uint64_t last_check;
    struct vp_given given;
    struct vp_err refusal;
    unsigned said;

    struct vp_xen_host *xen; /* if set, it does all the work */
    struct vp_linux *system;
    unsigned doubts, finds;
    struct vp_program *program;
    bool program_loaded;
    uint64_t first_search, next_search, search_period;

    struct vp_stack_window windows[VP_MAX_RANGES];
    vp_frames frames;
    struct vp_code_copies copies;
    struct vp_image steal;
    char vcpu_name[32];
};

struct vp_guest *vp_guest_new(const struct vp_guest_options *options, struct vp_err *err)
{
    struct vp_guest *guest = vp_new(struct vp_guest);
    guest->options = *options;
    if (!vp_given_open(&guest->given, options->kernel_fd, options->kernel_path, err) ||
        (options->xen_path && !(guest->xen = vp_xen_host_new(options, err)))) {
        vp_guest_free(guest);
        return NULL;
    }
    guest->steal =
        (struct vp_image){.serial = vp_image_serial(), .path = "[steal]", .kind = VP_IMAGE_GENERATED};
    if (guest->given.kind == VP_GIVEN_PROGRAM)
        guest->program = vp_program_new(guest->given.path, &guest->given.elf, &guest->options.finder);
    return guest;
}

void vp_guest_free(struct vp_guest *guest)
{
    if (!guest)
        return;
    vp_linux_free(guest->system);
    vp_xen_host_free(guest->xen);
    vp_program_free(guest->program);
    vp_given_close(&guest->given);
    vp_vec_free(&guest->frames);
    vp_code_copies_free(&guest->copies);
    free(guest);
}

static void forget_kernel(struct vp_guest *guest)
{
    vp_linux_free(guest->system);
    guest->system = NULL;
    guest->lasting.root = 0;
    guest->program_loaded = false;
    guest->doubts = 0;
    guest->first_search = guest->search_period = 0;
}

void vp_guest_reset(struct vp_guest *guest)
{
    forget_kernel(guest);
    guest->next_search = 0;
    if (guest->xen)
        vp_xen_host_reset(guest->xen);
}

uint64_t vp_guest_capture_version(const struct vp_guest *guest, uint32_t vcpu)
{
    if (guest->xen)
        return vp_xen_host_capture_version(guest->xen, vcpu);
    const struct vp_kernel *kernel = guest->system ? vp_linux_kernel(guest->system) : NULL;
    if (!kernel || !kernel->root_is_own)
        return 1;
    return vp_hash_mix(vp_hash_mix(kernel->space.root, guest->finds),
                       vp_linux_task_pointer(guest->system, vcpu)) |
           2;
}

void vp_guest_write_capture(const struct vp_guest *guest, uint32_t vcpu, struct vp_builder *b)
{
    struct vp_stack_limits limits = vp_guest_stack_limits(&guest->options);
    if (guest->xen)
        vp_xen_host_write_capture(guest->xen, vcpu, b);
    else if (guest->system)
        vp_write_linux_capture(b, vp_linux_kernel(guest->system), vp_linux_task_pointer(guest->system, vcpu),
                               &limits);
    else
        vp_write_current_stack(b, &limits);
}

const char *vp_guest_release(const struct vp_guest *guest)
{
    return guest->system ? vp_linux_kernel(guest->system)->release : "";
}

const struct vp_err *vp_guest_kernel_refused(const struct vp_guest *guest)
{
    if (guest->xen)
        return vp_xen_host_refused(guest->xen);
    return guest->refusal.kind != VP_E_NONE ? &guest->refusal : NULL;
}

static void say(struct vp_guest *guest, enum remark remark, const char *text, const char *remedy)
{
    if (!(guest->said & remark) && guest->options.note)
        guest->options.note(guest->options.context, text, remedy);
    guest->said |= remark;
}

static void refuse(struct vp_guest *guest, const char *system, const char *release)
{
    vp_err_set(&guest->refusal, VP_E_USAGE, "give kernel= the very file that the guest runs, or leave it out",
               "%s does not match what the guest runs, which is %s%s", guest->given.path, system, release);
}

static bool adopt_kernel(struct vp_guest *guest, const struct vp_space *space,
                         const struct vp_discovery *found)
{
    const struct vp_given *given = &guest->given;
    uint64_t slide = 0;
    bool matches = given->kind != VP_GIVEN_NOTHING && vp_given_matches(given, space, &found->symbols, &slide);
    struct vp_kernel *kernel =
        vp_kernel_new(space, found, matches ? &given->symbols : NULL, slide, matches ? &given->layout : NULL);
    if (!kernel)
        return false;
    guest->system = vp_linux_new(kernel, &guest->options.finder, &guest->options.names);
    if (given->kind != VP_GIVEN_NOTHING && !matches)
        refuse(guest, "Linux ", kernel->release);
    if (!vp_tasks_readable(kernel))
        say(guest, SAID_NO_LAYOUT,
            vp_has(kernel, VP_F_TASK_TID) ? "the guest's kernel lists only its functions, so its tasks, "
                                            "programs and modules have no names"
                                          : "the guest's kernel does not describe its structures, so its "
                                            "tasks, programs and modules have no names",
            "add kernel=FILE, a vmlinux with DWARF, to --guest");
    return true;
}

static bool search_linux(struct vp_guest *guest, const struct vp_moment *moment)
{
    /* Whether bit 12 belongs to the tables' address or marks their user half is not known yet. */
    const uint64_t roots[] = {moment->space.root & ~vp_paging_format(moment->space.paging)->user_root_bit,
                              moment->space.root};
    uint64_t hint = moment->state->flags & VP_VCPU_USER ? 0 : moment->pc;
    bool adopted = false;
    for (size_t i = roots[0] == roots[1]; i < VP_COUNT(roots) && !adopted; i++) {
        struct vp_space space = {&guest->ram, roots[i], moment->space.paging};
        struct vp_discovery found;
        vp_ram_start(&guest->ram, &guest->options.memory, READS_PER_SEARCH);
        adopted = (vp_discover(&space, hint, &found) || vp_given_discover(&guest->given, &space, &found)) &&
                  adopt_kernel(guest, &space, &found);
        vp_ksyms_free(&found.symbols);
    }
    return adopted;
}

static bool search_program(struct vp_guest *guest, const struct vp_moment *moment)
{
    if (!guest->program || !vp_program_covers(&guest->given.elf, moment->pc))
        return false;
    guest->program_loaded = vp_program_is_loaded(&guest->given.elf, &moment->space);
    if (!guest->program_loaded && !(moment->state->flags & VP_VCPU_USER))
        refuse(guest, "other code at the same addresses", "");
    return guest->program_loaded;
}

static void search(struct vp_guest *guest, const struct vp_moment *moment)
{
    uint64_t start = vp_now();
    if (start < guest->next_search)
        return;
    bool found = search_program(guest, moment) || search_linux(guest, moment);
    vp_ram_start(&guest->ram, &guest->options.memory, READS_PER_SAMPLE);
    uint64_t end = vp_now();
    guest->first_search = guest->first_search ? guest->first_search : start;
    /* Firmware, or a vCPU that was never started, costs nothing to rule out, and must not delay the rest. */
    if (moment->space.paging != VP_PAGING_OFF || guest->refusal.kind != VP_E_NONE) {
        guest->search_period =
            VP_MAX(FIRST_SEARCH_PERIOD, VP_MIN(2 * guest->search_period, LAST_SEARCH_PERIOD));
        guest->next_search = found && guest->finds++ < PROMPT_FINDS
                                 ? 0
                                 : end + VP_MAX(guest->search_period, (end - start) * (SEARCH_SHARE - 1));
    }
    if (found || end - guest->first_search < PATIENCE)
        return;
    if (guest->given.kind == VP_GIVEN_NOTHING)
        say(guest, SAID_NO_KERNEL,
            "no Linux kernel has shown itself in the guest; until one does, samples have only addresses",
            "if the guest runs something else, add kernel=FILE, its ELF file, to --guest");
    else
        say(guest, SAID_NO_KERNEL,
            "the kernel= file has not been seen running in the guest; until it is, samples have only "
            "addresses",
            "give kernel= the ELF file that the guest runs, with its symbols");
}

/* Does this vCPU run the kernel that we know? Looks for one if there is none. */
static bool runs_linux(struct vp_guest *guest, const struct vp_moment *moment)
{
    enum vp_presence presence = VP_KERNEL_GONE;
    /* The kernel was seen both before this sample and after it. */
    if (guest->system && moment->late && guest->doubts == 0 && guest->last_check > moment->state->time &&
        moment->space.paging == vp_linux_kernel(guest->system)->space.paging)
        return true;
    if (guest->system) {
        guest->last_check = vp_now();
        presence = vp_kernel_check(vp_linux_kernel(guest->system), &moment->space, moment->pc);
        if (presence == VP_KERNEL_RUNNING)
            guest->doubts = 0;
        else if (moment->space.paging != VP_PAGING_OFF) /* a vCPU that is not started proves nothing */
            guest->doubts++;
        if (presence == VP_KERNEL_GONE || guest->doubts > MAX_DOUBTS)
            forget_kernel(guest);
    }
    if (!guest->system && !guest->program_loaded) {
        search(guest, moment);
        presence = VP_KERNEL_RUNNING;
    }
    if (guest->system && presence == VP_KERNEL_RUNNING)
        vp_linux_meet(guest->system, moment->state);
    return guest->system && (presence == VP_KERNEL_RUNNING || presence == VP_KERNEL_UNCONFIRMED);
}

static enum vp_stack_end resolve_program(struct vp_guest *guest, const struct vp_moment *moment, uint8_t mode)
{
    enum vp_stack_end end =
        vp_program_walk(guest->program, &moment->state->registers, moment->stacks ? moment->copied : NULL,
                        mode, moment->state->flags & VP_VCPU_PC_LAGS, &guest->frames);
    return moment->stacks ? end : VP_END_GUEST_UNKNOWN;
}

static bool is_in_xen(const struct vp_moment *moment)
{
    /* Other systems put their own code in the rest of Xen's range. */
    return moment->pc >> 32 == 0xffff82d0 && !(moment->state->flags & VP_VCPU_NESTED);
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
    if (is_in_xen(moment)) {
        say(guest, SAID_XEN,
            "the guest is a Xen host: without Xen's symbols, its domains cannot be told apart",
            "add xen=FILE, its xen-syms, to --guest");
        return VP_UNNAMED_XEN_UNKNOWN;
    }
    if (moment->space.paging != VP_PAGING_OFF && !moment->late &&
        !vp_ram_read(&guest->ram, vp_space_table(&moment->space), &byte, 1)) {
        say(guest, SAID_UNREADABLE,
            "the guest's page tables are in memory that cannot be read, so some samples have no names",
            "run virtprof-agent in the guest");
        return VP_UNNAMED_GUEST_UNREADABLE;
    }
    return vp_arch_of(moment->state->registers.abi) ? VP_NAMED : VP_UNNAMED_GUEST_KERNEL_UNKNOWN;
}

static enum vp_stack_end resolve_frames(struct vp_guest *guest, const struct vp_moment *moment,
                                        struct vp_task *task)
{
    uint8_t mode = moment->state->flags & VP_VCPU_USER ? VP_MODE_USER : VP_MODE_KERNEL;
    enum vp_unnamed why = obstacle(guest, moment);
    if (why == VP_NAMED && runs_linux(guest, moment))
        return vp_linux_resolve(guest->system, moment, task, &guest->frames);
    if (why == VP_NAMED && guest->program_loaded)
        return resolve_program(guest, moment, mode);
    vp_vec_push(&guest->frames,
                (struct vp_frame){.address = moment->pc,
                                  .mode = mode,
                                  .unnamed = why == VP_NAMED ? VP_UNNAMED_GUEST_KERNEL_UNKNOWN : why});
    return VP_END_GUEST_UNKNOWN;
}

static void start_reading(struct vp_guest *guest, uint64_t now)
{
    const struct vp_kernel *kernel = guest->system ? vp_linux_kernel(guest->system) : NULL;
    vp_ram_start(&guest->ram, &guest->options.memory, READS_PER_SAMPLE);
    if (kernel && kernel->root_is_own)
        vp_ram_keep_pages(&guest->ram, &guest->lasting, kernel->space.root, now);
}

/* That of the kernel, or of a bare program. A Linux program's is read while its task is at hand. */
static void keep_code(struct vp_guest *guest, const struct vp_moment *moment)
{
    const struct vp_frame *leaf = guest->frames.at;
    bool in_kernel = leaf->image && leaf->image->kind == VP_IMAGE_KERNEL;
    uint8_t *room =
        in_kernel || (leaf->image && !guest->system) ? vp_code_copies_room(&guest->copies, leaf) : NULL;
    uint64_t start = leaf->address - leaf->symbol_offset;
    if (room && (in_kernel ? vp_space_read(&moment->space, start, room, leaf->symbol_size)
                           : vp_file_read(vp_file_of(leaf->image), start, room, leaf->symbol_size)))
        vp_code_copies_filled(&guest->copies, moment->state->registers.abi);
}

/* Its registers show where it last ran, which is not where this time goes. */
static void resolve_waiting(struct vp_guest *guest, struct vp_sample *out)
{
    vp_vec_push(&guest->frames,
                (struct vp_frame){.image = &guest->steal, .symbol = "[steal]", .mode = VP_MODE_STEAL});
    out->mode = VP_MODE_STEAL;
    out->task = (struct vp_task){VP_NO_TASK, VP_NO_TASK, "[steal]", "[steal]", ""};
    out->frames = guest->frames.at;
    out->depth = 1;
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
        .end = counted->traced ? VP_END_XEN_GAVE_NO_MORE : VP_END_NOT_RECORDED,
        .task = {VP_NO_TASK, VP_NO_TASK, guest->vcpu_name, guest->vcpu_name, ""},
    };
    guest->frames.count = 0;
    if (guest->system && guest->doubts == 0)
        vp_linux_resolve_counted(guest->system, counted, &out->task, &guest->frames);
    bool in_xen = counted->mode == VP_MODE_HYPERVISOR;
    for (size_t i = guest->frames.count; i < (in_xen ? counted->depth : 1u); i++)
        vp_vec_push(&guest->frames, (struct vp_frame){.address = counted->addresses[i] - (i > 0),
                                                      .mode = counted->mode,
                                                      .unnamed = in_xen ? VP_UNNAMED_XEN_UNKNOWN
                                                                        : VP_UNNAMED_GUEST_KERNEL_UNKNOWN});
    out->frames = guest->frames.at;
    out->depth = guest->frames.count;
}

void vp_guest_resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot, struct vp_sample *out)
{
    if (guest->xen) {
        vp_xen_host_resolve(guest->xen, snapshot, out);
        return;
    }
    const struct vp_vcpu_state *state = &snapshot->state;
    const struct vp_arch *arch = vp_arch_of(state->registers.abi);
    bool halted = state->flags & VP_VCPU_HALTED, held = state->flags & VP_VCPU_HELD;
    bool has_sp = arch && vp_register_known(&state->registers, arch->sp);
    uint64_t now = vp_now();
    struct vp_moment moment = {
        .state = state,
        .space = {&guest->ram, state->page_root, state->paging},
        .pc = arch ? state->registers.value[arch->pc] : 0,
        .task = snapshot->task,
        .copied = vp_snapshot_windows(snapshot, guest->windows),
        .stacks =
            guest->options.stacks && held && !halted && arch && (has_sp || (state->flags & VP_VCPU_USER)),
        .late = !held && !(state->flags & VP_VCPU_PC_ONLY) && now > state->time + TOO_LATE,
        .copies = &guest->copies,
    };
    start_reading(guest, now);
    if (state->flags & VP_VCPU_BATCHED)
        vp_ram_share(&guest->ram, &guest->shared, state->time, now);
    snprintf(guest->vcpu_name, sizeof guest->vcpu_name, "[vcpu %" PRIu32 "]", state->vcpu);
    *out = (struct vp_sample){
        .time = state->time,
        .weight = state->weight,
        .cpu = state->vcpu,
        .mode = state->flags & VP_VCPU_USER ? VP_MODE_USER : VP_MODE_KERNEL,
        .task = {VP_NO_TASK, VP_NO_TASK, guest->vcpu_name, guest->vcpu_name, ""},
    };
    guest->frames.count = 0;
    if ((state->flags & VP_VCPU_WAITING) && !(state->flags & VP_VCPU_WARM_UP)) {
        resolve_waiting(guest, out);
        return;
    }
    out->end = resolve_frames(guest, &moment, &out->task);
    out->frames = guest->frames.at;
    out->depth = guest->frames.count;
    if (!halted && !moment.late)
        keep_code(guest, &moment);
    out->code = vp_code_copies_take(&guest->copies);
    if (is_in_xen(&moment))
        out->mode = guest->frames.at[0].mode = VP_MODE_HYPERVISOR;
    if (halted) {
        out->mode = VP_MODE_IDLE;
        out->task = (struct vp_task){0, 0, "[idle]", "[idle]", ""};
        out->end = VP_END_COMPLETE;
    } else if (guest->options.stacks && !has_sp && out->depth == 1 &&
               (held || (state->flags & VP_VCPU_PC_ONLY))) {
        out->end = VP_END_NO_VCPU_STATE;
    } else if (!guest->options.stacks || !held) {
        out->end = guest->options.stacks ? VP_END_GUEST_NOT_HELD : VP_END_NOT_RECORDED;
    }
}
