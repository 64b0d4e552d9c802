/* table.h: samples grouped by sort keys. A sample counts in the `self` of its leaf's row, and once in the
 * `total` of each row on its stack. Frames that the filter rejects count in no row. The figures are worths
 * (weights.h). */
#pragma once

#include "query/select.h"

enum vp_relation { VP_RELATION_NONE, VP_RELATION_CALLERS, VP_RELATION_CALLEES };

enum { VP_MAX_EVENT_COLUMNS = 32 };

struct vp_table_spec {
    enum vp_key keys[VP_KEY_COUNT]; /* each at most once */
    size_t key_count;
    enum vp_relation relation;
    /* If set, the first so many events are counted side by side; all else is of each machine's first. */
    size_t event_columns;
};

/* A direct caller or callee, and the samples in which it is one. */
struct vp_neighbour {
    const char *const *labels;
    double worth;
};

struct vp_row {
    const char *const *labels; /* by key; NULL for a key that is not in the spec */
    double self, total;
    double idle;                            /* the part of `total` in which the CPU was idle */
    double *by_event;                       /* `self` for each event column */
    VP_VEC(struct vp_neighbour) neighbours; /* most frequent first */
};

struct vp_machine_count {
    double samples, idle, steal, unsampled; /* the first includes the others */
    double standing_still;                  /* idle, steal and their kin */
    double other_events;                    /* their samples */
    const char *unit;   /* the event that `idle` and `steal` are shares of; NULL if they are shares of time */
    bool by_own_period; /* the samples are of an event that the machine's rate does not govern */
};

struct vp_table {
    struct vp_table_spec spec;
    const char *only_event; /* NULL if the selection has several */
    double total, unsampled;
    struct vp_machine_count *machines; /* by machine */
    VP_VEC(struct vp_row) rows;        /* by self, or by total where there is a relation */
    struct vp_event_count {
        double samples;
        double estimate; /* how often it occurred: the weights, scaled up if its counter was shared */
    } events[VP_MAX_EVENT_COLUMNS];
    struct vp_intern label_sets;
};

struct vp_table vp_table_build(const struct vp_selection *selection, const struct vp_table_spec *spec);
void vp_table_free(struct vp_table *table);

bool vp_spec_has(const struct vp_table_spec *spec, enum vp_key key);
/* Appends the key, unless it is there. */
void vp_spec_add(struct vp_table_spec *spec, enum vp_key key);
