/* The input is taken as a kernel's code, as its data, as its VMCOREINFO and as a boot image. */
#include <string.h>

#include "guest/linux/cpu.h"
#include "guest/linux/derive/image.h"
#include "guest/linux/derive/vmcoreinfo.h"
#include "guest/linux/vmlinuz.h"
#include "unwind/arch.h"
#include "unwind/orc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum vp_abi abi = VP_ABI_NONE + 1; abi < VP_ABI_COUNT; abi++) {
        const struct vp_linux_cpu *cpu = vp_linux_cpu_of(abi);
        unsigned word = vp_arch_of(abi)->word;
        struct vp_bytes file = vp_bytes_of_memory(data, size);
        struct vp_payload payload;
        VP_SCOPED(vp_buffer_free) struct vp_buffer kernel = {0};
        struct vp_err err = {0};
        if (cpu->find_payload(&file, &payload) &&
            !vp_vmlinuz_unpack(&file, &payload, "fuzzed", &kernel, &err) && !*err.cause)
            abort();
        VP_FREED vp_mentions mentions = {0};
        cpu->mentions(data, size, 0x10000, word, &mentions);
        size_t task = vp_image_find_init_task(&(struct vp_kernel_copy){data, size, 0x10000, word});
        if (mentions.count > size || (task != SIZE_MAX && task >= size))
            abort();
    }
    struct vp_kernel_copy copy = {data, size, 0x10000, 8};
    size_t length, count;
    size_t btf = vp_image_find_btf(&copy, 0, &length), orc = vp_image_find_orc(&copy, 0, 0, &count);
    if ((btf != SIZE_MAX && btf + length > size) ||
        (orc != SIZE_MAX && orc + count * (VP_ORC_ADDRESS_BYTES + VP_ORC_ENTRY_BYTES) > size))
        abort();
    vp_image_find_build_id(&copy, &(struct vp_build_id){0});

    VP_FREED char *text = vp_alloc(size + 1, 1);
    memcpy(text, data, size);
    vp_vmcoreinfo_number(text, "SIZE(page)", &(uint64_t){0});
    vp_vmcoreinfo_number(text, "SYMBOL(mem_map)", &(uint64_t){0});
    vp_vmcoreinfo_build_id(text, &(struct vp_build_id){0});
    return 0;
}
