/* hypervisor.h: the little that differs between hypervisors. It runs in the probe process, with our
 * privileges, and looks into no guest structure. No vCPU stays held past a call, or past the end of a
 * round, and nothing is written to the guest. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "guest/capture.h"
#include "stream/cause.h"

enum { VP_MAX_RAM_REGIONS = 256 };

/* Where guest-physical RAM lies in a hypervisor process's memory. Plain data. */
struct vp_ram_map {
    uint32_t count, unused;
    struct vp_ram_region {
        uint64_t start, size, host_address;
    } regions[VP_MAX_RAM_REGIONS];
};

/* Reads guest-physical memory piece by piece, from bytes whose offsets are host addresses. */
bool vp_ram_map_read(const struct vp_ram_map *map, struct vp_bytes host, uint64_t address, void *out,
                     size_t count);

struct vp_hv_listener {
    void (*note)(void *context, const char *text, const char *remedy);
    void (*reset)(void *context);   /* the guest reboots */
    void (*changed)(void *context); /* its vCPUs, RAM or method */
    void *context;
};

/* The first member of a back end's own struct. */
struct vp_hv {
    struct vp_hv_listener listener;
    char name[64];         /* the guest's own, or "" */
    const char *method;    /* how it is sampled, in a few words */
    uint32_t vcpus;        /* the highest number, plus one */
    uint32_t absent_vcpus; /* how many of those numbers are not plugged in */
    bool running;
    bool holds;          /* its `hold` is to be called */
    bool holds_unwanted; /* by the recorder; set before the first `hold` */
    int event_fd;        /* readable when `update` has something to do; or -1 */
    struct vp_guest_memory memory;
    int memory_fd; /* read-only, addressed by `ram`, for the sandbox; -1 if it must ask us for each read */
    struct vp_ram_map ram;
    struct vp_lasting lasting; /* these two are for vp_hv_capture */
    struct vp_process_programs processes;
    uint32_t memory_handle; /* with a mapper: whose memory `memory_fd` leads to now; 0 if nobody's */
    bool may_hold;          /* by the budget; set before each `begin_round` and `snapshot` */
    uint64_t held_for;      /* set by a `snapshot` that held its vCPU, or an `end_round` that held all */
    uint64_t period;        /* the time that a snapshot stands for */
    struct vp_standstill standstill; /* set by a `snapshot` or `look` that knows why its vCPU does not run */
};

static inline void vp_hv_note(const struct vp_hv *hv, const char *text, const char *remedy)
{
    hv->listener.note(hv->listener.context, text, remedy);
}

static inline void vp_hv_capture(struct vp_hv *hv, const struct vp_capture_program *program,
                                 struct vp_snapshot *snapshot)
{
    vp_capture(&hv->memory, &hv->lasting, program, &hv->processes, snapshot);
}

enum vp_hv_result {
    VP_HV_TAKEN,       /* without a hold */
    VP_HV_TAKEN_HELD,  /* it stands for the vCPU's skipped samples too */
    VP_HV_OVER_BUDGET, /* it takes a hold, which `may_hold` forbids */
    VP_HV_ABSENT,      /* no such vCPU now: nothing is lost */
    VP_HV_FAILED,
};

/* For memory that has to be mapped, in place of `ram`. It runs in the sandbox, which lets it make one kind
 * of ioctl: the descriptor must allow nothing by that but to read this guest. */
struct vp_hv_mapper {
    unsigned long ioctl;
    void *(*open)(int memory_fd, uint32_t handle); /* borrows the descriptor */
    bool (*read)(void *context, uint64_t address, void *out, size_t count);
    void (*tidy)(void *context, uint64_t now); /* called a few times a second */
    void (*close)(void *context);
};

struct vp_disk_source;
struct vp_guest_spec;

struct vp_hv_ops {
    struct vp_hv *(*attach)(const struct vp_guest_spec *spec, const struct vp_hv_listener *listener,
                            struct vp_err *err);
    /* Catches up with the guest's state. False once it is gone, with the cause. */
    bool (*update)(struct vp_hv *hv, struct vp_err *err);
    /* Sets the snapshot's state, but for its time, weight and vCPU, and calls vp_hv_capture. */
    enum vp_hv_result (*snapshot)(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                                  struct vp_snapshot *out);
    void (*detach)(struct vp_hv *hv);

    /* The rest may be NULL. These two enclose the snapshots of all vCPUs. */
    void (*begin_round)(struct vp_hv *hv);
    void (*end_round)(struct vp_hv *hv);
    const struct vp_hv_mapper *mapper;
    /* Says where the guest's disks are to be found. It is called once, after `attach`. */
    void (*list_disks)(struct vp_hv *hv, struct vp_disk_source *out);
    /* For a back end that takes its snapshots by itself, and is asked for one only to warm up: the next
     * that is ready, with its time, weight and vCPU, or NULL; and what to capture from now on. */
    const struct vp_snapshot *(*next)(struct vp_hv *hv);
    void (*set_program)(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program);
    void (*set_process_program)(struct vp_hv *hv, uint64_t key, const struct vp_process_program *program);
    /* Such a back end may add stacks to its samples: as `snapshot`, but it sets the weight too. A hold that
     * is missed loses no sample. */
    enum vp_hv_result (*hold)(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                              struct vp_snapshot *out);
    /* Such a back end has no snapshots of a vCPU whose thread sleeps. This makes one, as `hold` does, if it
     * sleeps now. */
    bool (*look)(struct vp_hv *hv, uint32_t vcpu, const struct vp_capture_program *program,
                 struct vp_snapshot *out);
};
