#include <string.h>

#include "guest/xen/layout.h"
#include "guest/xen/stack.h"
#include "unwind/x86/registers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define BASE UINT64_C(0xffff82d040200000)
enum { TABLE = 0x1000 };

/* Every address leads to the input, over and over: it is Xen's code, its stack and its variables. */
static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_stack_window *input = context;
    for (size_t i = 0; i < count; i++) {
        uint64_t at = address + i, entry = (at / TABLE + 1) * TABLE | 1;
        ((uint8_t *)out)[i] =
            at < 4 * TABLE ? (uint8_t)(entry >> at % 8 * 8) : input->bytes[at % TABLE % input->length];
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_ram ram;
    static struct vp_hypervisor_image names;
    if (size < 16)
        return 0;
    if (!names.size)
        vp_xen_image_load(&names,
                          "ffff82d040200000 T _stext\nffff82d040200040 T work\nffff82d040200080 T _etext\n",
                          &(struct vp_build_id){0});
    struct vp_stack_window stack = {BASE, data, size, NULL};
    vp_ram_start(&ram, &(struct vp_guest_memory){read_memory, &stack}, 1 << 12);
    struct vp_space space = {&ram, 0, VP_PAGING_4_LEVEL};
    struct vp_registers registers = {
        {[VP_RIP] = BASE + data[0], [VP_RSP] = BASE + data[1], [VP_RBP] = BASE + data[2]},
        UINT32_MAX,
        .abi = VP_ABI_X86_64};
    vp_frames frames = {0};
    vp_xen_unwind(&(struct vp_xen_walk){&names, &space, &stack, BASE + size, data[3] & 1}, &registers,
                  &frames);
    if (frames.count == 0 || frames.count > 64)
        abort();
    vp_vec_free(&frames);
    struct vp_xen_layout layout = {BASE, BASE, BASE + 8, BASE + 16, BASE, 64, .root = 0};
    vp_xen_layout_build_id(&layout, &space);
    vp_xen_layout_learn(&layout, &space);
    return 0;
}
