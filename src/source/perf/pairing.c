#include "source/perf/pairing.h"

static const struct vp_copier_label *label_at(const struct vp_pairing *pairing, uint64_t position)
{
    return &pairing->labels[position & (pairing->slots - 1)];
}

static bool fits(const struct vp_copier_label *copy, uint64_t sp)
{
    return copy->sp == sp || !copy->sp || !sp;
}

static uint64_t distance(const struct vp_copier_label *copy, uint64_t time)
{
    return time < copy->began ? copy->began - time : time > copy->ended ? time - copy->ended : 0;
}

/* Kernels differ in whether a sample gets its time before the program runs or after, and the CPU may stand
 * still in between. So its copy is the last before that time, or the first after it. */
static void catch_up(struct vp_pairing *pairing, uint64_t head, uint64_t time, uint64_t sp)
{
    for (;;) {
        const struct vp_copier_label *copy = label_at(pairing, pairing->next);
        uint64_t following = pairing->next + copy->slots;
        if (following >= head || copy->began > time)
            return;
        const struct vp_copier_label *other = label_at(pairing, following);
        if (other->began > time && fits(copy, sp) &&
            (!fits(other, sp) || distance(copy, time) <= distance(other, time)))
            return;
        pairing->next = following;
    }
}

bool vp_pair(struct vp_pairing *pairing, uint64_t head, uint64_t time, uint64_t sp, uint64_t *position)
{
    if (pairing->next == head)
        return false;
    if (pairing->out_of_step || label_at(pairing, pairing->next)->sp != sp)
        catch_up(pairing, head, time, sp);
    const struct vp_copier_label *copy = label_at(pairing, *position = pairing->next);
    /* One that does not fit may be a later sample's. */
    pairing->out_of_step = !fits(copy, sp);
    pairing->next += pairing->out_of_step ? 0 : copy->slots;
    return !pairing->out_of_step;
}
