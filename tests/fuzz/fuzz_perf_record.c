#include "base/memory.h"
#include "perfabi/records.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < sizeof(struct perf_event_header) || size > UINT16_MAX)
        return 0;
    VP_FREED struct perf_event_header *record = memcpy(vp_alloc(size, 1), data, size);
    record->size = (uint16_t)size;
    struct vp_event event = {0};
    uint64_t id;
    vp_perf_parse_sideband(record, &event);
    struct vp_perf_layout layout = {.has_stacks = record->misc & 8,
                                    .fixed_period = record->misc & 16,
                                    .has_read = record->misc & 32,
                                    .has_kernel_chain = record->misc & 64,
                                    .max_chain = 127};
    if (vp_perf_parse_sample(record, &layout, &id, &event) &&
        event.raw.stack_length + 8 * event.raw.kernel_depth > size)
        abort();
    return 0;
}
