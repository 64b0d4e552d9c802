/* system.h: a kind of system that a guest may run.
 * 1. `open` runs once for each guest. The state that it gives is passed to the other operations.
 * 2. While no system is known to run, `find` is offered a sample now and then, in the order of systems.c.
 * 3. From then on each sample goes through `check` and `resolve`, and `write_capture` says what is to be
 *    copied for the next ones.
 * 4. `reset` follows a reboot, or a `check` that finds the system gone. Then it is step 2 again.
 * A system only reads, through the guest's `ram`, and must bound all that it does: the guest may be hostile.
 * To add one: a folder beside this file, a line in systems.c, and a saved snapshot in the tests. */
#pragma once

#include "guest/counted.h"
#include "guest/linux/given.h"
#include "guest/options.h"
#include "guest/postponed.h"
#include "process/walk.h"
#include "stream/code_copies.h"
#include "stream/standstill.h"

enum { VP_READS_PER_SAMPLE = 1 << 20 };

/* What the systems of one guest share. */
struct vp_guest_common {
    const struct vp_guest_system *const *systems; /* all that there are, ending with NULL */
    struct vp_guest_options options;
    struct vp_given given;
    struct vp_ram ram;
    struct vp_err refusal; /* why a file of the user's is not what the guest runs */
    vp_frames frames;      /* of the sample at hand */
    struct vp_backlog *backlog;
    struct vp_process_programs processes; /* as given to the options' `programs`, if waits are wanted */
};

/* A snapshot, once checked. */
struct vp_moment {
    const struct vp_snapshot *snapshot;
    const struct vp_vcpu_state *state;
    struct vp_space space; /* of the half that holds the pc */
    uint64_t pc, task;
    const struct vp_stack_window *copied;
    bool stacks; /* they are wanted, and were copied */
    bool late;   /* it was not held, and samples are piling up behind slow reads: spend none on its task */
    struct vp_code_copies *copies;   /* may be NULL */
    struct vp_postponed **postponed; /* is set if the sample has to wait; NULL if it may not */
};

enum vp_system_check {
    VP_SYSTEM_RUNS,
    VP_SYSTEM_ELSEWHERE, /* this vCPU runs something else */
    VP_SYSTEM_GONE,
};

/* What is known of a system that is a hypervisor, even without its symbols. */
struct vp_hypervisor_facts {
    const char *name;          /* the option that gives its symbols, and the kind of its guests */
    const char *file;          /* what the file of those is called */
    const char *image;         /* the path of its frames in a profile */
    const char *note, *remedy; /* for a guest that runs it, if that option is missing */
    bool (*owns)(enum vp_abi abi, uint64_t address);
    /* Is this a function where it enters a paravirtualized Linux? */
    bool (*enters_linux_at)(const char *symbol);
    /* Is this one of OProfile's names for its image? */
    bool (*is_oprofile_image)(const char *name);
};

struct vp_guest_system {
    /* Leaves *state NULL if the options rule the system out. */
    bool (*open)(struct vp_guest_common *guest, void **state, struct vp_err *err);
    /* Appends at least one frame to the guest's, and sets the sample's `end`, and its task if that is known.
     */
    void (*resolve)(void *state, const struct vp_moment *moment, struct vp_sample *out);
    void (*free)(void *state);

    /* The rest may be NULL. */
    bool (*find)(void *state, const struct vp_moment *moment);
    enum vp_system_check (*check)(void *state, const struct vp_moment *moment);
    void (*reset)(void *state);
    /* As in guest.h. Without them, the current stack is copied. */
    void (*write_capture)(const void *state, uint32_t vcpu, struct vp_builder *b);
    uint64_t (*capture_version)(const void *state, uint32_t vcpu);
    const char *(*release)(const void *state);
    /* It may append no frame. */
    void (*resolve_counted)(void *state, const struct vp_counted *counted, struct vp_task *task);
    /* Page tables whose translations hold from one sample to the next; or 0. */
    uint64_t (*lasting_root)(const void *state);
    /* For a halted vCPU: does a task of its own wait for I/O? */
    bool (*waits_for_io)(const void *state, const struct vp_moment *moment);
    /* As in guest.h. The last comes before any `reset`. */
    uint64_t (*tend_waits)(void *state, uint64_t now);
    void (*stop_waits)(void *state, uint64_t deadline);
    void (*finish_waits)(void *state);
    /* A hypervisor is not looked for: the options name it. It then gets every snapshot, and its `resolve`
     * fills the whole sample, which may be of one of its own guests. */
    const struct vp_hypervisor_facts *hypervisor;
};

/* Tells the user, unless `remark` is among the bits of *said already. */
static inline void vp_guest_remark(const struct vp_guest_common *guest, unsigned *said, unsigned remark,
                                   const char *text, const char *remedy)
{
    if (!(*said & remark) && guest->options.note)
        guest->options.note(guest->options.context, text, remedy);
    *said |= remark;
}

static inline void vp_guest_refuse_kernel(struct vp_guest_common *guest, const char *system,
                                          const char *release)
{
    vp_err_set(&guest->refusal, VP_E_USAGE, "give kernel= the very file that the guest runs, or leave it out",
               "%s does not match what the guest runs, which is %s%s", guest->given.path, system, release);
}
