#include "stream/sample.h"

#include <stdatomic.h>
#include <string.h>

#include "base/text.h"

bool vp_build_id_equal(const struct vp_build_id *a, const struct vp_build_id *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

const char *vp_mode_name(unsigned mode)
{
    static const char *const names[VP_MODE_COUNT] = {"user", "kernel", "hypervisor", "idle",
                                                     "host", "steal",  "unsampled"};
    return mode < VP_MODE_COUNT ? names[mode] : "other";
}

uint64_t vp_image_serial(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

bool vp_machine_shares_events(const struct vp_machine *machine)
{
    return strcmp(machine->kind, "kvm") == 0 || strcmp(machine->kind, "libvirt") == 0;
}

bool vp_counter_is_clock(const struct vp_counter *counter)
{
    return vp_starts_with(counter->name, "cpu-clock") || vp_starts_with(counter->name, "task-clock");
}
