#include "guest/linux/layout.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static const char *const spellings[VP_FIELD_COUNT] = {
#define SPELLINGS(name, text) text,
    VP_FIELDS(SPELLINGS)
#undef SPELLINGS
};

/* Cuts up the path. */
static struct vp_place place_of(const struct vp_types *types, char *path)
{
    struct vp_member member;
    uint64_t bits = 0;
    if (!types->find(types->context, strsep(&path, "."), &member))
        return (struct vp_place){0};
    while (path) {
        if (!types->member(types->context, member.type, strsep(&path, "."), &member) ||
            member.bit_offset / 8 > VP_MAX_STRUCT)
            return (struct vp_place){0};
        bits += member.bit_offset;
    }
    if (member.size > VP_MAX_STRUCT || bits / 8 + member.size > VP_MAX_STRUCT)
        return (struct vp_place){0};
    return (struct vp_place){(uint32_t)(bits / 8), (uint32_t)member.size, (uint32_t)bits, true};
}

void vp_layout_learn(struct vp_layout *layout, const struct vp_types *types)
{
    for (size_t field = 0; field < VP_FIELD_COUNT; field++) {
        VP_FREED char *choices = vp_strdup(spellings[field]);
        layout->of[field] = (struct vp_place){0};
        for (char *rest = choices; rest && !layout->of[field].present;)
            layout->of[field] = place_of(types, strsep(&rest, " "));
    }
}
