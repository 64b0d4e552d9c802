#include <string.h>

#include "perfabi/event_names.h"
#include "perfabi/pmu.h"
#include "perfabi/proof.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    vp_pmu_deposit(text, size, (uint64_t[3]){0});
    struct vp_perf_counter counter;
    struct vp_err err;
    char *rest = text;
    if (vp_perf_counter_parse(vp_perf_counter_next(&rest), &counter, &err) &&
        (counter.variant_count == 0 || vp_perf_stand_in(&counter, "").precision != 0))
        abort();
    return 0;
}
