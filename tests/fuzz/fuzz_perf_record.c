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
    vp_perf_parse_sideband(record, &event);
    struct perf_event_attr attr = vp_perf_attr(0, 0);
    if (record->misc & 8)
        vp_perf_attr_add_stacks(&attr, 0);
    if (record->misc & 64)
        vp_perf_attr_add_kernel_chain(&attr);
    attr.sample_regs_intr = record->misc & 128 ? UINT64_C(3) << 29 : 0;
    attr.sample_type |= attr.sample_regs_intr ? PERF_SAMPLE_REGS_INTR : 0;
    attr.sample_type ^=
        (record->misc & 16 ? PERF_SAMPLE_PERIOD : 0) | (record->misc & 32 ? PERF_SAMPLE_READ : 0);
    if (vp_perf_parse_sample(record->misc & 64 ? "aarch64" : "x86_64", &attr, record, &event) &&
        event.raw.stack_length + 8 * event.raw.kernel_depth > size)
        abort();
    return 0;
}
