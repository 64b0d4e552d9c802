#include "runtime/php/cpu.h"
#include "unwind/arm64/effects.h"
#include "unwind/arm64/instruction.h"
#include "unwind/arm64/registers.h"

enum { X27 = 27, MAX_PROLOGUE = 48 };

/* Those of the function's instructions up to its first branch. */
static struct vp_effects first_effects(const struct vp_binary *binary, uint64_t function)
{
    struct vp_effects effects;
    uint32_t word = 0;
    vp_effects_start(&effects);
    for (uint64_t i = 0;
         i < MAX_PROLOGUE && vp_binary_read(binary, function + i * VP_A64_SIZE, &word, sizeof word) &&
         vp_a64_step_of(word).flow == VP_A64_NEXT;
         i++)
        vp_a64_apply(&effects, word);
    return effects;
}

static uint32_t returned_number(const struct vp_binary *binary, uint64_t function)
{
    struct vp_value result = first_effects(binary, function).of[VP_X0];
    return result.kind == VP_VALUE_SUM && result.base == VP_VALUE_ZERO ? (uint32_t)result.offset : 0;
}

static uint32_t depth_of(struct vp_value place)
{
    return place.kind == VP_VALUE_SUM && place.base == VP_ARM64_SP && place.offset < 0
               ? -(uint32_t)place.offset
               : 0;
}

static struct vp_php_evaluator measure_evaluator(const struct vp_binary *binary, uint64_t function)
{
    struct vp_effects effects = first_effects(binary, function);
    struct vp_php_evaluator evaluator = {.frame_pointer = depth_of(effects.of[VP_X29])};
    for (const struct vp_store *store = effects.stores; store < effects.stores + effects.store_count;
         store++) {
        struct vp_value value = store->value;
        if (value.kind == VP_VALUE_SUM && value.offset == 0 && value.base >= VP_X19 && value.base <= VP_X30)
            *(value.base == VP_X30 ? &evaluator.return_address : &evaluator.saved[value.base]) =
                depth_of(store->place);
    }
    evaluator.size = evaluator.return_address ? depth_of(effects.of[VP_ARM64_SP]) : 0;
    return evaluator;
}

const struct vp_php_cpu vp_php_arm64 = {X27, VP_X28, .scratch = 1024, returned_number, measure_evaluator};
