#include "object/walk.h"

static const struct vp_rule *rule_at(void *context, uint64_t address, enum vp_stack_end *why)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    if (!walk->locate(walk->context, address, &location)) {
        *why = VP_END_NO_MAPPING;
        return NULL;
    }
    *why = VP_END_NO_UNWIND_INFO;
    return location.object ? vp_object_rule(location.object, location.offset, why) : NULL;
}

static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    return walk->locate(walk->context, address, &location) && location.object &&
           vp_object_read(location.object, location.offset, out, count);
}

void vp_walk_leaf(const struct vp_walk *walk, uint64_t address, vp_frames *frames)
{
    struct vp_location location = {0};
    struct vp_frame *frame = &location.frame;
    bool mapped = walk->locate(walk->context, address, &location);
    frame->address = address;
    if (mapped && location.object)
        vp_object_name(location.object, location.offset, frame);
    else if (!frame->symbol && frame->unnamed == VP_NAMED)
        frame->unnamed = mapped ? VP_UNNAMED_ANONYMOUS_CODE : VP_UNNAMED_NO_MAPPING;
    frame->machine = walk->machine;
    frame->mode = walk->mode;
    vp_vec_push(frames, *frame);
}

enum vp_stack_end vp_walk_stack(const struct vp_walk *walk, const struct vp_registers *registers,
                                const struct vp_stack_window *stack, vp_frames *frames)
{
    static const struct vp_code_ops code = {rule_at, read_code};
    struct vp_trace *trace = walk->scratch;
    vp_unwind(&(struct vp_unwind_input){*registers, stack, &code, (void *)walk, walk->pc_lags}, trace);
    for (size_t i = 0; i < trace->depth; i++) {
        vp_walk_leaf(walk, trace->address[i], frames);
        if (trace->guessed[i])
            frames->at[frames->count - 1].flags |= VP_FRAME_GUESSED;
    }
    return trace->end;
}
