#include "guest/linux/gaps.h"

#include "base/clock.h"
#include "guest/linux/derive/derive.h"
#include "guest/linux/fetch.h"
#include "guest/linux/task.h"
#include "guest/linux/vma.h"

enum {
    READS_PER_ATTEMPT = 1 << 22,
    TIME_SHARE = 20,   /* attempts take at most one part in this many of the time */
    FAIR_ATTEMPTS = 4, /* on a guest that runs programs, before a debug file is worth its cost */
};
#define FIRST_PERIOD (20 * VP_MILLISECOND)
#define LAST_PERIOD (2 * VP_SECOND)

struct vp_gaps {
    struct vp_kernel *kernel;
    struct vp_discovery found;
    struct vp_derivation *derivation; /* NULL if a file has made it needless */
    struct vp_kernel_fetch fetch;
    uint64_t next_attempt, period;
    bool runs_programs;
    unsigned failures; /* since then */
};

static bool has_essentials(const struct vp_kernel *kernel)
{
    return kernel->root_is_own && vp_tasks_readable(kernel) && vp_mappings_readable(kernel);
}

/* The sample at hand keeps its own allowance of reads. */
static bool attempt(struct vp_gaps *gaps, bool afresh)
{
    struct vp_ram *ram = gaps->kernel->space.ram;
    uint32_t allowance = ram->allowance;
    uint64_t start = vp_now();
    ram->allowance = READS_PER_ATTEMPT;
    if (gaps->fetch.found.kind != VP_GIVEN_NOTHING) {
        const struct vp_given *file = &gaps->fetch.found;
        vp_kernel_learn(gaps->kernel, &gaps->found, &file->symbols, gaps->fetch.slide, &file->layout);
        vp_kernel_fetch_drop(&gaps->fetch);
    }
    if (afresh) {
        vp_derivation_free(gaps->derivation);
        gaps->derivation = vp_derivation_new(gaps->kernel, &gaps->found.symbols);
    }
    bool changed = gaps->derivation && vp_derive(gaps->derivation);
    ram->allowance = allowance;

    uint64_t end = vp_now();
    gaps->period = changed ? FIRST_PERIOD : VP_MAX(FIRST_PERIOD, VP_MIN(2 * gaps->period, LAST_PERIOD));
    gaps->next_attempt = !gaps->derivation || vp_derivation_is_complete(gaps->derivation)
                             ? UINT64_MAX
                             : end + VP_MAX(gaps->period, (end - start) * (TIME_SHARE - 1));
    gaps->failures = has_essentials(gaps->kernel) ? 0 : gaps->failures + gaps->runs_programs;
    if (gaps->failures >= FAIR_ATTEMPTS)
        vp_kernel_fetch_want(&gaps->fetch, VP_DEBUG_FILE);
    return changed || afresh;
}

bool vp_gaps_tend(struct vp_gaps *gaps, bool in_user_mode)
{
    /* A kernel that was booting has just run its first program, which is what a derivation needs. */
    if (in_user_mode && !gaps->runs_programs && !has_essentials(gaps->kernel))
        gaps->next_attempt = gaps->period = 0;
    gaps->runs_programs |= in_user_mode;
    bool has_file = gaps->fetch.found.kind != VP_GIVEN_NOTHING;
    return (has_file || vp_now() >= gaps->next_attempt) && attempt(gaps, has_file);
}

bool vp_gaps_remain(const struct vp_gaps *gaps)
{
    return gaps->failures >= FAIR_ATTEMPTS && !gaps->fetch.waiting;
}

struct vp_gaps *vp_gaps_new(struct vp_kernel *kernel, struct vp_discovery *found, struct vp_wishes *wishes)
{
    if (vp_tasks_readable(kernel))
        return NULL;
    struct vp_gaps *gaps = vp_new(struct vp_gaps);
    *gaps = (struct vp_gaps){kernel, *found,
                             .fetch = {.wishes = wishes, .kernel = kernel, .symbols = &gaps->found.symbols}};
    found->symbols = (struct vp_ksyms){0};
    attempt(gaps, true);
    if (!kernel->init_task)
        vp_kernel_fetch_want(&gaps->fetch, VP_SYSTEM_MAP);
    return gaps;
}

void vp_gaps_free(struct vp_gaps *gaps)
{
    if (!gaps)
        return;
    vp_kernel_fetch_end(&gaps->fetch);
    vp_derivation_free(gaps->derivation);
    vp_ksyms_free(&gaps->found.symbols);
    free(gaps);
}
