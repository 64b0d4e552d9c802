/* event.h: what every source yields. The events of one machine come in time order. Pointers are borrowed
 * until the sink returns. */
#pragma once

#include "base/clock.h"
#include "base/memory.h"
#include "base/registers.h"
#include "base/stack_window.h"
#include "stream/sample.h"

/* The numbers are stored in event logs. */
enum vp_event_kind {
    /* Raw: the tracker follows these, and turns raw samples into named ones. */
    VP_EVENT_RAW_SAMPLE,
    VP_EVENT_MAP,
    VP_EVENT_FORK,
    VP_EVENT_EXEC, /* also: all that was known of this process is void, and its mappings follow */
    VP_EVENT_EXIT,
    VP_EVENT_NAME,
    VP_EVENT_KERNEL,
    VP_EVENT_RANGE,
    /* These go into the profile as they are. */
    VP_EVENT_MACHINE,
    VP_EVENT_COUNTER,
    VP_EVENT_LOST,
    VP_EVENT_NOTE,
    VP_EVENT_SAMPLE,
    VP_EVENT_COST,
    VP_EVENT_CLOCK,
    VP_EVENT_LATE_NAME,
    VP_EVENT_EXITS,
    VP_EVENT_HYPERVISOR,      /* raw: this machine runs under one, which its samples may be in */
    VP_EVENT_KERNEL_FUNCTION, /* raw: one that the last VP_EVENT_KERNEL left out */
};

/* A thread runs on in the kernel after its exit event. For this long its id is not given out again. */
#define VP_EXIT_GRACE VP_SECOND

/* As a raw sample's pid and tid: it was any task's. It has a kernel_chain whatever its mode, and no more. */
#define VP_ANY_TASK (UINT32_MAX - 1)

struct vp_raw_sample {
    uint64_t address, weight; /* with VP_MODE_UNSAMPLED the address is the cause, a vp_loss */
    uint64_t data_address;    /* 0: none */
    uint64_t repeats;         /* imported: how many more samples it stands for */
    uint32_t cpu, counter;
    uint8_t mode;
    bool has_stacks, kernel_chain_cut;
    bool lasting;                 /* the bytes of its stacks stay until the source's `release` */
    bool in_guest;                /* the address is a virtual machine's, and `mode` the guest's */
    const uint64_t *kernel_chain; /* the sampled address, then return addresses */
    size_t kernel_depth;
    uint64_t kernel_link;       /* the link register, if the CPU has one; else 0 */
    const uint64_t *user_chain; /* the same, where the kernel has followed frame pointers */
    size_t user_depth;
    uint64_t user_link;       /* with such a chain: the link register, or 0 */
    bool foreign_code;        /* its program is for an instruction set that has no ABI here */
    struct vp_registers user; /* VP_ABI_NONE for a kernel thread */
    const uint8_t *stack;     /* from the user's stack pointer up */
    size_t stack_length;
    const struct vp_stack_window *more_stack; /* anywhere; may be NULL */
    const struct vp_sink *owner; /* if set, it goes there once it is named, and not into the profile */
};

struct vp_mapping {
    uint64_t start, length, offset;
    const char *path;
    /* The file is known by its build id if there is one, else by these. */
    struct vp_build_id build_id;
    uint64_t device, inode, generation;
    const uint8_t *content; /* for the vDSO, which has no file: `length` bytes */
};

/* Code that the kernel has generated, or that the user has named. */
struct vp_range {
    uint64_t start, end;
    const char *name;
    bool removed; /* the user's by its name, the kernel's by its addresses */
    bool from_kernel;
};

struct vp_kernel_function {
    uint64_t start;
    uint32_t size;
    const char *name, *module; /* module: with its brackets, or "" */
};

struct vp_event {
    enum vp_event_kind kind;
    uint32_t machine;
    uint64_t time;
    uint32_t pid, tid; /* of the raw kinds */
    bool surveyed;     /* it tells how things are, and has not just happened */
    union {
        struct vp_raw_sample raw;
        struct vp_mapping map;
        struct {
            uint32_t pid, tid;
        } parent;         /* FORK */
        const char *name; /* EXEC, NAME */
        struct {
            const char *symbols, *modules; /* the text of /proc/kallsyms and /proc/modules */
        } kernel;
        struct {
            const char *path, *symbols; /* the latter has lines of START SIZE NAME, in hexadecimal */
            struct vp_build_id build_id;
            uint64_t start, size; /* the addresses that it keeps for itself */
            bool works_for_any;   /* perf's samples in it need not be of work for this machine */
        } hypervisor;
        struct vp_machine description; /* MACHINE */
        struct {
            uint32_t number;
            struct vp_counter description;
        } counter;
        struct vp_kernel_function function;
        struct vp_range range;
        struct vp_late_name late_name;
        struct vp_lost lost;
        struct vp_note note;
        const struct vp_sample *sample;
        struct vp_cost cost;
        struct vp_exits exits;
        uint64_t token; /* CLOCK: a peer's ping, received at `time` */
    };
};

struct vp_sink {
    void (*emit)(void *context, const struct vp_event *event);
    void *context;
};

static inline void vp_emit(const struct vp_sink *sink, const struct vp_event *event)
{
    sink->emit(sink->context, event);
}

static inline void vp_emit_note(const struct vp_sink *sink, uint32_t machine, const char *text,
                                const char *remedy)
{
    vp_emit(sink,
            &(struct vp_event){.kind = VP_EVENT_NOTE, .machine = machine, .note = {machine, text, remedy}});
}

static inline void VP_PRINTF(4)
    vp_emit_notef(const struct vp_sink *sink, uint32_t machine, const char *remedy, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    VP_FREED char *text = vp_vformat(format, args);
    va_end(args);
    vp_emit_note(sink, machine, text, remedy);
}

static inline void vp_emit_sample(const struct vp_sink *sink, const struct vp_sample *sample)
{
    vp_emit(sink,
            &(struct vp_event){
                .kind = VP_EVENT_SAMPLE, .machine = sample->machine, .time = sample->time, .sample = sample});
}

static inline void vp_emit_lost(const struct vp_sink *sink, struct vp_lost lost)
{
    vp_emit(sink, &(struct vp_event){
                      .kind = VP_EVENT_LOST, .machine = lost.machine, .time = lost.time, .lost = lost});
}
