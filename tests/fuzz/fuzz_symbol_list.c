#include <string.h>

#include "host/kernel.h"
#include "source/perf/kernel_names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The text of /proc/kallsyms, a NUL, and that of /proc/modules. The first is also taken as the kernel's
 * answer about an address. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 2, 1), data, size);
    struct vp_host_kernel kernel = {0};
    vp_host_kernel_load(&kernel, text, text + strlen(text) + 1);
    struct vp_kernel_function function;
    if (vp_kernel_names_parse(text, UINT64_C(0xffffffffc0000100), &function))
        vp_host_kernel_add(&kernel, &function);
    VP_EACH (symbol, &kernel.symbols.table) {
        struct vp_frame frame = {0};
        vp_host_kernel_name(&kernel, symbol->address + 1, &frame);
        if (frame.symbol && !frame.image)
            abort();
    }
    vp_host_kernel_free(&kernel);
    return 0;
}
