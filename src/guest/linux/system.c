#include "guest/linux/system.h"

#include "base/clock.h"
#include "base/hash.h"
#include "guest/linux/capture.h"
#include "guest/linux/linux.h"

enum {
    READS_PER_SEARCH = 1 << 22,
    MAX_DOUBTS = 16, /* samples in a row that do not show the kernel, before it is looked for anew */
};

struct state {
    struct vp_guest_common *guest;
    struct vp_linux *running; /* NULL until its kernel is found */
    struct vp_kernel *kernel;
    unsigned finds, doubts, said;
    uint64_t last_check;
    bool confirmed; /* the sample at hand has shown the kernel */
};

static bool open_state(struct vp_guest_common *guest, void **state, struct vp_err *err)
{
    (void)err;
    struct state *self = *state = vp_new(struct state);
    self->guest = guest;
    return true;
}

static void reset(void *state)
{
    struct state *self = state;
    vp_linux_free(self->running);
    self->running = NULL;
    self->doubts = 0;
}

static void free_state(void *state)
{
    reset(state);
    free(state);
}

static bool adopt_kernel(struct state *self, const struct vp_space *space, const struct vp_discovery *found)
{
    struct vp_guest_common *guest = self->guest;
    const struct vp_given *given = &guest->given;
    uint64_t slide = 0;
    bool matches = given->kind != VP_GIVEN_NOTHING && vp_given_matches(given, space, &found->symbols, &slide);
    struct vp_kernel *kernel = self->kernel =
        vp_kernel_new(space, found, matches ? &given->symbols : NULL, slide, matches ? &given->layout : NULL);
    if (!kernel)
        return false;
    kernel->hosts = guest->systems;
    self->running = vp_linux_new(kernel, &guest->options.finder, &guest->options.names);
    self->finds++;
    if (given->kind != VP_GIVEN_NOTHING && !matches)
        vp_guest_refuse_kernel(guest, "Linux ", kernel->release);
    if (!vp_tasks_readable(kernel))
        vp_guest_remark(
            guest, &self->said, 1,
            vp_has(kernel, VP_F_TASK_TID)
                ? "the guest's kernel lists only its functions, so its tasks, programs and modules "
                  "have no names"
                : "the guest's kernel does not describe its structures, so its tasks, programs and "
                  "modules have no names",
            "add kernel=FILE, a vmlinux with DWARF, to --guest");
    return true;
}

static bool find(void *state, const struct vp_moment *moment)
{
    struct state *self = state;
    struct vp_guest_common *guest = self->guest;
    /* With page-table isolation a bit of the root marks the user's half. We do not know yet if that is on. */
    const uint64_t roots[] = {moment->space.root & ~vp_paging_format(moment->space.paging)->user_root_bit,
                              moment->space.root};
    uint64_t hint = moment->state->flags & VP_VCPU_USER ? 0 : moment->pc;
    bool adopted = false;
    for (size_t i = roots[0] == roots[1]; i < VP_COUNT(roots) && !adopted; i++) {
        struct vp_space space = {&guest->ram, roots[i], moment->space.paging};
        struct vp_discovery found;
        vp_ram_start(&guest->ram, &guest->options.memory, READS_PER_SEARCH);
        adopted = (vp_discover(&space, hint, &found) || vp_given_discover(&guest->given, &space, &found)) &&
                  adopt_kernel(self, &space, &found);
        vp_ksyms_free(&found.symbols);
    }
    return self->confirmed = adopted;
}

static enum vp_system_check check(void *state, const struct vp_moment *moment)
{
    struct state *self = state;
    self->confirmed = false;
    /* A late sample needs no check if the kernel was seen both before it and after it. */
    if (moment->late && self->doubts == 0 && self->last_check > moment->state->time &&
        moment->space.paging == self->kernel->space.paging)
        return VP_SYSTEM_RUNS;
    self->last_check = vp_now();
    enum vp_presence presence = vp_kernel_check(self->kernel, &moment->space, moment->pc);
    self->confirmed = presence == VP_KERNEL_RUNNING;
    if (self->confirmed)
        self->doubts = 0;
    else if (moment->space.paging != VP_PAGING_OFF) /* A vCPU that is not started proves nothing. */
        self->doubts++;
    return presence == VP_KERNEL_GONE || self->doubts > MAX_DOUBTS ? VP_SYSTEM_GONE
           : presence == VP_KERNEL_ELSEWHERE                       ? VP_SYSTEM_ELSEWHERE
                                                                   : VP_SYSTEM_RUNS;
}

static void resolve(void *state, const struct vp_moment *moment, struct vp_sample *out)
{
    struct state *self = state;
    if (self->confirmed)
        vp_linux_meet(self->running, moment->state);
    out->end = vp_linux_resolve(self->running, moment, &out->task, &self->guest->frames);
}

static void resolve_counted(void *state, const struct vp_counted *counted, struct vp_task *task)
{
    struct state *self = state;
    if (self->doubts == 0)
        vp_linux_resolve_counted(self->running, counted, task, &self->guest->frames);
}

static uint64_t lasting_root(const void *state)
{
    const struct vp_kernel *kernel = ((const struct state *)state)->kernel;
    return kernel->root_is_own ? kernel->space.root : 0;
}

static uint64_t capture_version(const void *state, uint32_t vcpu)
{
    const struct state *self = state;
    if (!self->kernel->root_is_own)
        return 1;
    uint64_t kernel = vp_hash_mix(self->kernel->space.root, self->finds);
    return vp_hash_mix(kernel, vp_linux_task_pointer(self->running, vcpu)) | 2;
}

static void write_capture(const void *state, uint32_t vcpu, struct vp_builder *b)
{
    const struct state *self = state;
    struct vp_stack_limits limits = vp_guest_stack_limits(&self->guest->options);
    vp_write_linux_capture(b, self->kernel, vp_linux_task_pointer(self->running, vcpu), &limits);
}

static const char *release(const void *state)
{
    return ((const struct state *)state)->kernel->release;
}

const struct vp_guest_system vp_linux_system = {
    .open = open_state,
    .resolve = resolve,
    .free = free_state,
    .find = find,
    .check = check,
    .reset = reset,
    .write_capture = write_capture,
    .capture_version = capture_version,
    .release = release,
    .resolve_counted = resolve_counted,
    .lasting_root = lasting_root,
};
