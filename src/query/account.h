/* account.h: a profile's ledger added up: what was lost, what is unnamed and how stacks ended. */
#pragma once

#include "query/profile.h"

enum vp_part { VP_PART_LOST, VP_PART_UNNAMED, VP_PART_STACKS, VP_PART_COUNT };

/* Causes from later releases share the last place. */
enum { VP_CAUSES = 64, VP_OTHER_CAUSE = VP_CAUSES - 1 };

struct vp_counts {
    uint64_t samples, idle, steal;
    uint64_t recovered;             /* whole stacks with a frame that was found by following code */
    uint64_t idle_waits;            /* of tasks that wait for work: thousands of them may share one CPU */
    uint64_t standing_still;        /* `idle`, `steal`, those waits, and their kin */
    uint64_t faults[VP_PART_COUNT]; /* lost; with an unnamed leaf; with a stack that ended early */
    uint64_t by_cause[VP_PART_COUNT][VP_CAUSES];
    uint64_t resting[VP_PART_COUNT][VP_CAUSES];  /* those of `by_cause` that stand still */
    uint64_t without_build_id[VP_UNNAMED_COUNT]; /* of the unnamed: no later search can find their files */
};

struct vp_cpu_counts {
    uint64_t key; /* orders them */
    uint32_t machine, cpu;
    struct vp_counts counts;
};

/* A file that would name more frames if it, or its debug file, could be found. */
struct vp_wanted_file {
    const struct vp_profile_image *file;
    uint32_t machine;
    uint8_t cause;
    uint64_t samples; /* whose leaf is unnamed in it */
};

struct vp_account {
    struct vp_counts all;
    struct vp_counts *machines;
    VP_VEC(struct vp_cpu_counts) cpus;    /* by machine, then CPU */
    VP_VEC(struct vp_wanted_file) wanted; /* most samples first */
};

struct vp_account vp_account_build(const struct vp_profile *profile);
void vp_account_free(struct vp_account *account);

const struct vp_reason *vp_part_reason(enum vp_part part, unsigned cause);
/* Samples that do not stand still. */
uint64_t vp_busy_samples(const struct vp_counts *counts);
double vp_busy_percent(const struct vp_counts *counts, uint64_t count);
/* These two are of the busy samples, and leave out the faults of the others. For losses they are of all that
 * were stored or lost, but for idle waits. */
double vp_cause_percent(const struct vp_counts *counts, enum vp_part part, unsigned cause);
double vp_part_percent(const struct vp_counts *counts, enum vp_part part);
/* "busy " if that percentage leaves some samples out, else "". */
const char *vp_part_qualifier(const struct vp_counts *counts, enum vp_part part);
/* The cause with the highest percentage. */
unsigned vp_part_main_cause(const struct vp_counts *counts, enum vp_part part);
