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

struct vp_sample vp_unsampled_time(uint32_t machine, unsigned cause, struct vp_image *image,
                                   struct vp_frame *frame)
{
    static const char name[] = "[unsampled]";
    if (!image->path)
        *image = (struct vp_image){.serial = vp_image_serial(), .path = name, .kind = VP_IMAGE_GENERATED};
    *frame = (struct vp_frame){.image = image,
                               .symbol = cause == VP_LOSS_IN_KERNEL ? "[in the kernel]" : name,
                               .machine = machine,
                               .mode = VP_MODE_UNSAMPLED};
    return (struct vp_sample){.machine = machine,
                              .cpu = VP_NO_CPU,
                              .mode = VP_MODE_UNSAMPLED,
                              .task = {VP_NO_TASK, VP_NO_TASK, name, name, ""},
                              .frames = frame,
                              .depth = 1};
}
