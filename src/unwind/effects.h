/* effects.h: what a run of instructions does to the registers and the stack, in terms of the registers at its
 * start. It holds just what a function does to make its frame and to leave it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VP_FOLLOWED_REGISTERS = 32, VP_MAX_STORES = 24 };

/* Bases that are no register. Those from the second on are stack pointers that cannot be worked out, such as
 * one that has been aligned. What is stored by one is still found by it. */
enum { VP_VALUE_ZERO = VP_FOLLOWED_REGISTERS, VP_VALUE_OPAQUE };

struct vp_value {
    enum {
        VP_VALUE_UNKNOWN,
        VP_VALUE_SUM,          /* base + offset */
        VP_VALUE_LOADED,       /* [base + offset] + more */
        VP_VALUE_LOADED_TWICE, /* [[base + offset] + more] */
    } kind : 8;
    unsigned base : 8; /* a register, by its DWARF number, as it was at the start */
    int32_t offset, more;
};

struct vp_effects {
    struct vp_value of[VP_FOLLOWED_REGISTERS];
    struct vp_store {
        struct vp_value place, value;
    } stores[VP_MAX_STORES];
    size_t store_count;
};

static inline struct vp_value vp_register_plus(unsigned base, int32_t offset)
{
    return (struct vp_value){VP_VALUE_SUM, base, offset, 0};
}

static inline bool vp_value_equal(struct vp_value a, struct vp_value b)
{
    return a.kind == b.kind && a.base == b.base && a.offset == b.offset && a.more == b.more;
}

/* Is it the value that the register had at the start? */
static inline bool vp_value_is_first(struct vp_value value, unsigned number)
{
    return vp_value_equal(value, vp_register_plus(number, 0));
}

static inline void vp_effects_start(struct vp_effects *effects)
{
    for (unsigned i = 0; i < VP_FOLLOWED_REGISTERS; i++)
        effects->of[i] = vp_register_plus(i, 0);
    effects->store_count = 0;
}

/* NULL if nothing has been stored there. */
static inline struct vp_store *vp_store_at(struct vp_effects *effects, struct vp_value place)
{
    for (size_t i = 0; i < effects->store_count; i++)
        if (vp_value_equal(effects->stores[i].place, place))
            return &effects->stores[i];
    return NULL;
}
