#include <string.h>

#include "base/memory.h"
#include "source/qemu/cpu.h"
#include "source/qemu/monitor.h"

/* Every page of RAM starts with the input. */
static bool read_page(void *context, uint64_t address, void *out, size_t count)
{
    const struct vp_bytes *bytes = context;
    uint64_t offset = VP_MIN(address % VP_PAGE, bytes->size);
    memset(out, 0, count);
    return vp_bytes_read(bytes, offset, out, (size_t)VP_MIN(count, bytes->size - offset));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    struct vp_bytes bytes = vp_bytes_of_memory(data, size);
    for (const struct vp_qemu_cpu_ops *const *cpu = vp_qemu_cpus; *cpu; cpu++) {
        (*cpu)->parse(text, &(struct vp_vcpu_state){0});
        if ((*cpu)->find_tables)
            (*cpu)->find_tables(&(struct vp_guest_memory){read_page, &bytes},
                                &(struct vp_ram_map){1, .regions = {{0, VP_PAGE, 0}}}, UINT64_MAX,
                                &(struct vp_kernel_tables){0});
    }
    uint64_t words[4];
    vp_monitor_parse_words(text, words, VP_COUNT(words));
    vp_monitor_parse_host_address(text);
    static struct vp_ram_map ram;
    vp_monitor_parse_ram(text, &ram);
    if (ram.count > VP_MAX_RAM_REGIONS)
        abort();
    return 0;
}
