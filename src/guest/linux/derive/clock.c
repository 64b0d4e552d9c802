/* The kernel's clocks, which date a process, its perf map and its jitdump. */
#include "guest/linux/derive/steps.h"

/* From the mask on, which follows a pointer to the counter: see struct tk_read_base. */
enum { MASK = 0, MULTIPLIER = 16, SHIFT = 20, FRACTION = 24, BASE = 32, TIMEKEEPER_BYTES = 512 };

static bool mentions_variable(const vp_mentions *code, uint64_t address)
{
    VP_EACH (mention, code)
        if (mention->kind == VP_MENTION_VARIABLE && mention->value == address)
            return true;
    return false;
}

static uint64_t find_mask(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "ktime_get");
    VP_EACH (mention, code) {
        uint64_t at = mention->value - BASE, mask = vp_number_at(d, at, MASK, 8);
        if (mention->kind == VP_MENTION_VARIABLE && mask >= UINT16_MAX && (mask & (mask + 1)) == 0 &&
            vp_is_kernel_pointer(d, vp_word_at(d, at, -d->word)) && vp_number_at(d, at, MULTIPLIER, 4) &&
            vp_number_at(d, at, SHIFT, 4) <= 32 && mentions_variable(code, at + SHIFT))
            return at;
    }
    return 0;
}

/* That function has a table of pointers to the offsets of the other clocks. The wall clock's is first. */
static uint64_t find_wall_offset(struct vp_derivation *d, uint64_t mask)
{
    const vp_mentions *code = vp_mentions_in(d, "ktime_mono_to_any");
    VP_EACH (mention, code) {
        uint64_t first = vp_word_at(d, mention->value, 0);
        if (first - mask < TIMEKEEPER_BYTES && vp_word_at(d, mention->value, d->word) == first + 8)
            return first;
    }
    return 0;
}

bool vp_derive_clock(struct vp_derivation *d)
{
    struct vp_kernel *kernel = d->kernel;
    uint64_t mask = find_mask(d), wall = mask ? find_wall_offset(d, mask) : 0;
    if (!wall)
        return false;
    if (d->described) {
        kernel->at.timekeeper = mask + BASE - vp_offset(kernel, VP_F_CLOCK_BASE);
        return kernel->at.timekeeper + vp_offset(kernel, VP_F_CLOCK_OFFSET) == wall;
    }
    kernel->at.timekeeper = mask;
    return vp_settle(d, VP_F_CLOCK_SHIFT, SHIFT, 4) && vp_settle(d, VP_F_CLOCK_FRACTION, FRACTION, 8) &&
           vp_settle(d, VP_F_CLOCK_BASE, BASE, 8) && vp_settle(d, VP_F_CLOCK_OFFSET, (int)(wall - mask), 8);
}
