#include "view/export/frame_types.h"

#include "base/text.h"

enum { MAX_CALLERS_ASKED = 1024 };

static const struct {
    const char *type;
    const char *endings; /* of its source files */
    const char *program; /* how the name of its program or library starts, after any "lib" */
} runtimes[] = {
    {"cpython", " py pyw ", "python"},   {"jvm", " java kt scala groovy clj ", "jvm"},
    {"v8js", " js mjs cjs ts ", "node"}, {"php", " php phtml ", "php"},
    {"ruby", " rb rake erb ", "ruby"},
};

struct vp_frame_types vp_frame_types_of(const struct vp_profile *profile)
{
    struct vp_frame_types types = {profile, vp_alloc(profile->images.count, sizeof *types.is_go)};
    VP_EACH (frame, &profile->frames)
        if (vp_frame_is_in_file(frame) && frame->symbol && vp_starts_with(frame->symbol, "runtime.goexit"))
            types.is_go[frame->image->serial] = true;
    return types;
}

void vp_frame_types_free(struct vp_frame_types *types)
{
    free(types->is_go);
}

/* NULL if the frame is of no runtime's, nor in one. */
static const char *runtime_of(const struct vp_frame *frame)
{
    const char *name = frame->image ? vp_base_name(frame->image->path) : "", *dot = strrchr(name, '.');
    VP_FREED char *ending = vp_format(" %s ", dot ? dot + 1 : "?");
    name += vp_starts_with(name, "lib") ? strlen("lib") : 0;
    for (size_t i = 0; i < VP_COUNT(runtimes); i++)
        if (vp_frame_is_in_source(frame) ? strstr(runtimes[i].endings, ending) != NULL
                                         : vp_starts_with(name, runtimes[i].program))
            return runtimes[i].type;
    return NULL;
}

/* Its older names are C++'s, and end in a hash. */
static bool is_rust(const char *symbol)
{
    enum { HASH_PART = 20 };
    size_t length = strlen(symbol);
    return (vp_starts_with(symbol, "_R") && strchr("CNMXYI", symbol[2]) && length > 8 &&
            strpbrk(symbol, "0123456789")) ||
           (vp_starts_with(symbol, "_ZN") && length > HASH_PART &&
            vp_starts_with(symbol + length - HASH_PART, "17h"));
}

/* A script may have any name, and then its callers tell. */
const char *vp_frame_type(const struct vp_frame_types *types, uint32_t stack)
{
    const struct vp_profile *profile = types->profile;
    const struct vp_frame *frame = vp_profile_leaf(profile, stack);
    if (frame->mode == VP_MODE_KERNEL || frame->mode == VP_MODE_HYPERVISOR)
        return "kernel";
    if (!vp_frame_is_in_source(frame) && !(frame->flags & (VP_FRAME_JIT | VP_FRAME_INTERPRETED)))
        return frame->image && types->is_go[frame->image->serial] ? "go"
               : frame->symbol && is_rust(frame->symbol)          ? "rust"
                                                                  : "native";
    const char *type = NULL;
    for (size_t asked = 0; stack && !type && asked < MAX_CALLERS_ASKED;
         asked++, stack = profile->stacks.at[stack].parent)
        type = runtime_of(vp_profile_leaf(profile, stack));
    return type ? type : "unknown";
}
