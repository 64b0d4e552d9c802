#include "process/walk.h"

static const struct vp_rule *rule_at(void *context, uint64_t address, enum vp_stack_end *why)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    if (!walk->locate(walk->context, address, &location)) {
        *why = VP_END_NO_MAPPING;
        return NULL;
    }
    *why = location.lacks_frame_pointer ? VP_END_NO_FRAME_POINTER : VP_END_NO_UNWIND_INFO;
    return location.object ? vp_object_rule(location.object, location.offset, why) : NULL;
}

static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    return walk->locate(walk->context, address, &location) && location.object &&
           vp_object_read(location.object, location.offset, out, count);
}

static uint64_t function_start(void *context, uint64_t address)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    if (walk->locate(walk->context, address, &location) && location.object)
        vp_object_name(location.object, location.offset, &location.frame);
    return location.frame.symbol ? address - location.frame.symbol_offset : 0;
}

static bool may_lack_frame(void *context, uint64_t address)
{
    const struct vp_walk *walk = context;
    struct vp_location location = {0};
    return walk->locate(walk->context, address, &location) && location.may_lack_frame;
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
    static const struct vp_code_ops code = {rule_at, read_code, function_start, may_lack_frame};
    struct vp_trace *trace = walk->scratch;
    vp_unwind(&(struct vp_unwind_input){*registers, stack, &code, (void *)walk, walk->pc_lags}, trace);
    for (size_t i = 0; i < trace->depth; i++) {
        if (i > 0 && trace->address[i] == trace->address[i - 1]) {
            struct vp_frame again = frames->at[frames->count - 1];
            vp_vec_push(frames, again);
        } else {
            vp_walk_leaf(walk, trace->address[i], frames);
        }
        uint8_t *flags = &frames->at[frames->count - 1].flags;
        *flags = (uint8_t)((*flags & ~VP_FRAME_GUESSED) | (trace->guessed[i] ? VP_FRAME_GUESSED : 0));
    }
    return trace->end;
}
