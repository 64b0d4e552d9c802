/* calls.h: the selected samples of one or more profiles as one tree of calls: the root, machines, processes,
 * then functions. It owns its names. Set the options in a zeroed struct, add, then finish. */
#pragma once

#include "query/dispatch.h"
#include "query/select.h"

/* The flame graph page knows these numbers. */
enum vp_call_kind {
    VP_CALL_ROOT,
    VP_CALL_MACHINE,
    VP_CALL_PROCESS,
    VP_CALL_IDLE, /* in place of a process */
    VP_CALL_TRUNCATED,
    VP_CALL_LINE,     /* of a runtime's function: it stands between that and what it calls */
    VP_CALL_USER,     /* from here on they are functions */
    VP_CALL_DISPATCH, /* an interpreter's own */
    VP_CALL_JIT,
    VP_CALL_KERNEL,
    VP_CALL_HYPERVISOR, /* also the host's code, at work for a guest */
};

struct vp_callee {
    const char *name, *image;
    uint32_t machine; /* of the sample */
    uint32_t kind;
};

struct vp_call_count {
    uint32_t node, series, slot;
    double worth, variance; /* see weights.h */
};

struct vp_calls {
    /* Leaves out processes, and tells functions apart by name alone: builds may be named differently. */
    bool across_builds;
    bool in_detail;       /* has the kinds VP_CALL_LINE and VP_CALL_DISPATCH */
    uint64_t slot_length; /* of time; 0 puts all in one slot */

    VP_VEC(struct vp_machine) machines; /* those of one name are one */
    VP_VEC(struct vp_callee) callees;   /* once finished: by machine, name, image and kind */
    /* Items are callees. Once finished they are in preorder, with siblings in that order and node 0 the root.
     */
    VP_VEC(struct vp_node) nodes;
    uint32_t *ends;                      /* once finished: by node, the first after its descendants */
    VP_VEC(struct vp_call_count) counts; /* once finished: in order, and each place once */

    struct vp_intern texts, machine_names, callee_keys;
    struct vp_map children;
};

/* Only the selection is needed. */
struct vp_calls_source {
    const struct vp_selection *selection;
    struct vp_native_stacks native; /* in place of the profile's stacks */
    const char *machine_name;       /* every machine is called that */
    uint32_t series;
    const uint32_t *series_of_sample; /* in place of `series` */
};

void vp_calls_add(struct vp_calls *calls, const struct vp_calls_source *source);
/* Its place in `machines`, where the source has been added. */
uint32_t vp_calls_machine(struct vp_calls *calls, const struct vp_calls_source *source, uint32_t machine);
void vp_calls_finish(struct vp_calls *calls);
void vp_calls_free(struct vp_calls *calls);
