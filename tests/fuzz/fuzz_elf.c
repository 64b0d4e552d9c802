#include "process/walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool locate(void *object, uint64_t address, struct vp_location *out)
{
    *out = (struct vp_location){.object = object, .offset = address % 0x8000};
    return true;
}

/* Names and unwinds from places all over the file, with the file itself as the stack. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_trace trace;
    struct vp_object *object = vp_object_from_bytes("/fuzzed", vp_bytes_of_memory(data, size), NULL);
    struct vp_stack_window stack = {0x1000, data, VP_MIN(size, 512u), NULL};
    vp_frames frames = {0};
    for (uint64_t pc = 0; pc < VP_MIN(size, 0x2000u); pc += 29) {
        struct vp_registers registers = {.known = 0x1ffff,
                                         .abi = size > 4 && data[4] == 1 ? VP_ABI_I386 : VP_ABI_X86_64};
        for (size_t i = 0; i < VP_MAX_REGISTERS; i++)
            registers.value[i] = stack.address;
        registers.value[vp_arch_of(registers.abi)->pc] = pc;
        frames.count = 0;
        vp_walk_stack(&(struct vp_walk){locate, object, .pc_lags = pc % 8 == 0, .scratch = &trace},
                      &registers, &stack, &frames);
        VP_EACH (frame, &frames)
            if ((frame->unnamed == VP_NAMED) != (frame->symbol && *frame->symbol))
                abort();
    }
    vp_vec_free(&frames);
    vp_object_free(object);
    return 0;
}
