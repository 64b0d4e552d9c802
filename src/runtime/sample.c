#include "runtime/sample.h"

/* No serial of vp_image_serial's gets this high. */
static const struct vp_image no_source = {UINT64_C(1) << 61, "[unknown]", .kind = VP_IMAGE_SOURCE};
static const struct vp_image stubs = {(UINT64_C(1) << 61) + 1, "[jit]", .kind = VP_IMAGE_GENERATED};

void vp_add_function(struct vp_runtime_sample *sample, size_t native, const struct vp_function *function,
                     uint32_t line, bool compiled)
{
    struct vp_frame frame = {&no_source, .unnamed = VP_UNNAMED_FUNCTION_GONE};
    if (function)
        frame = (struct vp_frame){function->source, function->name, line, .symbol_offset = line};
    frame.flags = compiled ? VP_FRAME_JIT : VP_FRAME_INTERPRETED;
    if (sample->added.count < VP_MAX_RUNTIME_FRAMES)
        vp_vec_push(&sample->added, (struct vp_added_frame){native, frame});
}

void vp_name_stub(struct vp_native_frame *native, const char *name, uint64_t start)
{
    native->frame = (struct vp_frame){&stubs, name, native->address, (uint32_t)(native->address - start),
                                      .flags = VP_FRAME_JIT};
}

uint64_t vp_native_sp(const struct vp_native_frame *native)
{
    return native->registers->value[vp_arch_of(native->registers->abi)->sp];
}

/* The kernel does not say how wide its addresses are, but no other width leads to memory. */
uint64_t vp_bare_return_address(struct vp_memory *memory, const struct vp_arch *arch, uint64_t address)
{
    uint64_t bare;
    for (size_t i = 0; vp_nth_bare_address(arch, i, address, &bare); i++)
        if (vp_read_live(memory, bare - 1, &(uint8_t){0}, 1))
            return bare;
    return address;
}

size_t vp_native_frame_at(const struct vp_runtime_sample *sample, size_t first, uint64_t address)
{
    for (size_t i = first; i + 1 < sample->depth; i++)
        if (address >= vp_native_sp(&sample->native[i]) && address < vp_native_sp(&sample->native[i + 1]))
            return i;
    return !sample->whole && address >= vp_native_sp(&sample->native[sample->depth - 1]) ? sample->depth
                                                                                         : SIZE_MAX;
}

void vp_hide_own_frames(struct vp_runtime_sample *sample, bool (*stays)(const char *symbol))
{
    size_t outermost = sample->added.count > 0 ? sample->added.at[sample->added.count - 1].native : 0;
    for (size_t i = 0; sample->added.count > 0 && i <= outermost && i < sample->depth; i++) {
        struct vp_native_frame *native = &sample->native[i];
        if (native->own && native->fate == VP_KEPT &&
            !(stays && native->frame.symbol && stays(native->frame.symbol)))
            native->fate = VP_HIDDEN;
    }
}
