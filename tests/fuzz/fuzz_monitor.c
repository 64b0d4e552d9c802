#include <string.h>

#include "base/memory.h"
#include "source/qemu/cpu.h"
#include "source/qemu/monitor.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    vp_qemu_x86.parse(text, &(struct vp_vcpu_state){0});
    uint64_t words[4];
    vp_monitor_parse_words(text, words, VP_COUNT(words));
    vp_monitor_parse_host_address(text);
    static struct vp_ram_map ram;
    vp_monitor_parse_ram(text, &ram);
    if (ram.count > VP_MAX_RAM_REGIONS)
        abort();
    return 0;
}
