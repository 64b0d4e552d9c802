#include "process/walk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { REGION = 0x8000 };
static struct vp_region region;

/* The file is mapped everywhere, over and over. */
static struct vp_region *region_at(struct vp_address_space *space, uint64_t address)
{
    (void)space;
    region.start = address - address % REGION;
    region.end = region.start + REGION;
    return &region;
}

/* Names and unwinds from places all over the file, with the file itself as the stack. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct vp_address_space_ops ops = {.region_at = region_at};
    static struct vp_walker *walker;
    walker = walker ? walker : vp_walker_new(vp_sites_new(8));
    region.file = vp_new(struct vp_file);
    vp_file_from_object(region.file, vp_object_from_bytes("/fuzzed", vp_bytes_of_memory(data, size), NULL),
                        true);
    struct vp_stack_window stack = {0x1000, data, VP_MIN(size, 512u), NULL};
    vp_frames frames = {0};
    for (uint64_t pc = 0; pc < VP_MIN(size, 0x2000u); pc += 29) {
        struct vp_registers registers = {.known = (UINT64_C(1) << VP_MAX_REGISTERS) - 1,
                                         .abi = region.file->abi ? region.file->abi : VP_ABI_X86_64};
        for (size_t i = 0; i < VP_MAX_REGISTERS; i++)
            registers.value[i] = stack.address;
        registers.value[vp_arch_of(registers.abi)->pc] = pc;
        frames.count = 0;
        vp_walk_stack(walker, &(struct vp_address_space){&ops, .pc_lags = pc % 8 == 0}, &registers, &stack,
                      &frames);
        VP_EACH (frame, &frames)
            if ((frame->unnamed == VP_NAMED) != (frame->symbol && *frame->symbol))
                abort();
    }
    vp_vec_free(&frames);
    vp_file_release(region.file);
    return 0;
}
