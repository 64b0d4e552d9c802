/* sample.h: a sample once it is unwound and named, and the facts that go with it into a profile.
 * Enum values are stored in profiles: only ever append. Strings are borrowed, untrusted and never NULL
 * unless noted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/memory.h"
#include "stream/ledger.h"

enum { VP_MAX_BUILD_ID = 32, VP_MILLION = 1000000 };
#define VP_MAPPINGS_IMAGE "[mappings]" /* of the ranges that the user names */
#define VP_NO_CPU UINT32_MAX
#define VP_NO_TASK UINT32_MAX
#define VP_MAX_SAMPLE_COUNT (UINT64_C(1) << 53) /* that one sample may stand for */

struct vp_build_id {
    uint8_t length; /* 0: none */
    uint8_t bytes[VP_MAX_BUILD_ID];
};

bool vp_build_id_equal(const struct vp_build_id *a, const struct vp_build_id *b);

enum vp_mode {
    VP_MODE_USER,
    VP_MODE_KERNEL,
    VP_MODE_HYPERVISOR,
    VP_MODE_IDLE,
    VP_MODE_HOST,         /* the host works on this guest's behalf */
    VP_MODE_STEAL,        /* the vCPU could run, but does not */
    VP_MODE_UNSAMPLED,    /* not a sample, but CPU time that has none: the ledger counts it as lost */
    VP_MODE_IOWAIT,       /* the vCPU has nothing to run, since a task of its own waits for I/O */
    VP_MODE_THROTTLED,    /* it could run, but a cgroup of the host has used up its quota */
    VP_MODE_HOST_BLOCKED, /* its thread waits in the host: for swap, a page fault or the VMM */
    VP_MODE_COUNT
};
const char *vp_mode_name(unsigned mode);

enum vp_image_kind {
    VP_IMAGE_FILE,      /* a frame's address is an offset in the file */
    VP_IMAGE_KERNEL,    /* "[kernel]", "[MODULE]", "[bpf]": the address is virtual */
    VP_IMAGE_GENERATED, /* "[anon]", "[jit]": the address is virtual */
    VP_IMAGE_SOURCE,    /* of a runtime's function: the address and the symbol's offset are the line, or 0 */
};

/* A file or a region that holds code. */
struct vp_image {
    uint64_t serial;  /* from vp_image_serial(): tells images apart even where memory is reused */
    const char *path; /* on its own machine; a name in brackets where there is no file */
    struct vp_build_id build_id;
    uint8_t kind;
};

uint64_t vp_image_serial(void);

/* Borrows the path. */
static inline struct vp_image vp_image_new(const char *path, uint8_t kind)
{
    return (struct vp_image){.serial = vp_image_serial(), .path = path, .kind = kind};
}

enum vp_frame_flag {
    VP_FRAME_JIT = 1,
    VP_FRAME_GUESSED = 2,   /* found without unwind tables: a callee may be missing before it */
    VP_FRAME_HAS_START = 4, /* unnamed, but `symbol_offset` is from the start of its function */
    VP_FRAME_INTERPRETED = 8,
    VP_FRAME_DISPATCH = 16,  /* an interpreter's own, which views show only if asked for native frames */
    VP_FRAME_RECOVERED = 32, /* found by following its callee's code, which has no unwind table */
};

struct vp_frame {
    const struct vp_image *image; /* NULL: in no known code, and the address is virtual */
    const char *symbol;           /* still mangled; NULL if and only if `unnamed` is not VP_NAMED */
    uint64_t address;             /* for a caller, within its call: the return address less one */
    uint32_t symbol_offset;
    uint32_t machine; /* one stack can run from a guest into the host */
    uint8_t mode;     /* user, kernel or hypervisor */
    uint8_t flags;
    uint8_t unnamed;
    uint32_t symbol_size; /* 0 if not known; it is not stored */
};

typedef VP_VEC(struct vp_frame) vp_frames;

/* A frame that stands for no code. *image starts as zero. Borrows the texts. */
struct vp_frame vp_mark(struct vp_image *image, const char *path, const char *symbol, uint32_t machine);

/* Is it known where the frame's function starts? */
static inline bool vp_frame_has_start(const struct vp_frame *frame)
{
    return frame->symbol || (frame->flags & VP_FRAME_HAS_START);
}

/* A thread as it was at one moment. An idle CPU is named "[idle]", and a vCPU whose task is not known
 * "[vcpu N]" with VP_NO_TASK for both ids. */
struct vp_task {
    uint32_t pid, tid;
    const char *process, *thread;
    const char *cgroup; /* "" if not known */
};

/* A function's machine code, from its start. */
struct vp_code_copy {
    const uint8_t *bytes;
    uint32_t length; /* 0: none */
    uint32_t abi;    /* enum vp_abi */
};

/* See wait.h. */
enum vp_wait_kind {
    VP_WAIT_NONE,
    VP_WAIT_IO,
    VP_WAIT_LOCK,
    VP_WAIT_KERNEL, /* any other that cannot be interrupted */
    VP_WAIT_STOPPED,
    VP_WAIT_CPU,
    VP_WAIT_RUNNING, /* in a list of all tasks, one that does not wait */
    VP_WAIT_SLEEP,
    VP_WAIT_IDLE, /* it merely sleeps until there is work; views leave that out unless asked */
    VP_WAIT_COUNT
};

/* It has no padding. */
struct vp_wait {
    uint32_t owner; /* the thread that holds the lock; 0 if that is not known */
    uint16_t kind;
    uint16_t state; /* the letter that ps shows; 0 if it is not known */
};

struct vp_sample {
    uint64_t time;   /* the host's CLOCK_MONOTONIC */
    uint64_t weight; /* the event's period; for a guest that is sampled by a timer, nanoseconds */
    uint32_t machine, cpu, event;
    uint8_t mode;
    uint8_t end; /* enum vp_stack_end */
    struct vp_task task;
    const struct vp_frame *frames; /* leaf first */
    size_t depth;                  /* at least 1 */
    uint64_t data_address;         /* that the event touched; 0 if it is not known */
    uint64_t repeats;              /* how many more samples it stands for: off the CPU, imported or pooled */
    uint64_t inferred;             /* how many of those were never taken, or not with this stack */
    struct vp_code_copy code;      /* the leaf's function, with one of its samples: see code_copies.h */
    struct vp_wait wait;           /* all zero on a CPU */
};

/* CPU time that has no samples, for the caller to complete with its time, weight and event. `cause` is
 * VP_LOSS_UNSAMPLED or VP_LOSS_IN_KERNEL. It points to *frame, and that to *image, which starts as zero. */
struct vp_sample vp_unsampled_time(uint32_t machine, unsigned cause, struct vp_image *image,
                                   struct vp_frame *frame);

/* What it adds to the number of samples. */
static inline uint64_t vp_samples_in(const struct vp_sample *sample)
{
    return sample->mode == VP_MODE_UNSAMPLED ? 0 : 1 + sample->repeats;
}

/* Names the earlier unnamed frames of `image` within [address, address + size). Its line is also that of the
 * frames there which have this symbol. */
struct vp_late_name {
    const struct vp_image *image;
    uint64_t address, size;
    const char *symbol;
    uint32_t symbol_offset; /* of `address` */
    const char *file;
    uint32_t line; /* 0: none */
};

struct vp_machine {
    const char *name;    /* "host", or the guest's */
    const char *kind;    /* "host", "qemu", "agent" */
    const char *release; /* of its kernel; "" if not known */
    const char *method;  /* how it is sampled, in a few words */
    uint32_t cpus, frequency;
};

#define VP_METHOD_STACKS_BY_BPF "perf events, with stacks by BPF"

enum vp_sampling {
    VP_SAMPLED_AS_HOST,
    VP_SAMPLED_ON_HOST_EVENTS, /* a guest that the host's events sample, as they do any process */
    VP_SAMPLED_BY_PAUSES,      /* a timer holds each vCPU briefly */
    VP_SAMPLED_FROM_INSIDE,    /* by an agent */
    VP_SAMPLED_ELSEWHERE,      /* a guest in another tool's file */
};

/* A profile stores this as the name of the machine's kind. No other code looks at that name. */
enum vp_sampling vp_machine_sampling(const struct vp_machine *machine);

static inline bool vp_machine_is_guest(const struct vp_machine *machine)
{
    return vp_machine_sampling(machine) != VP_SAMPLED_AS_HOST;
}

struct vp_counter {
    const char *name, *requested;
    const char *fallback_reason; /* "" if it is what was requested */
    uint64_t frequency, period;  /* one of them is 0 */
    uint64_t missed;             /* millionths of the time in which it had none of the PMU's counters */
    uint64_t per_second;         /* for cycles: how many a busy CPU has; 0 if that is not known */
    uint64_t since;              /* when this clock took the place of cycles under their number; or 0 */
};

/* Its weights are nanoseconds on a CPU. */
bool vp_counter_is_clock(const struct vp_counter *counter);

struct vp_lost {
    uint64_t time, count;
    uint32_t machine, cpu;
    uint8_t cause; /* enum vp_loss */
};

/* What the user should know about a recording: something left out, ended early or not understood. */
struct vp_note {
    uint32_t machine;
    const char *text;
    const char *remedy; /* "" if there is none */
};

/* A guest's exits to the host for one reason, since the last such record. Without a site they are counted,
 * and the records add up. With one, `count` is how many of those a sample at that site stands for. */
struct vp_exits {
    uint64_t time, count;
    uint64_t duration; /* from each exit to the next entry */
    uint32_t machine;
    const char *reason;
    const struct vp_task *task; /* NULL if and only if `site` is */
    const struct vp_frame *site;
};

/* What profiling has cost since the last such record; the records add up. */
struct vp_cost {
    uint32_t machine;
    uint64_t cpu_time;   /* of virtprof's processes */
    uint64_t pause_time; /* summed over the guest's vCPUs */
    uint64_t pauses;
    uint64_t skipped; /* samples that the pause budget forbade; not lost, for later ones have their weight */
};
