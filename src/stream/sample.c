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
    static const char *const names[VP_MODE_COUNT] = {"user",      "kernel",      "hypervisor", "idle",
                                                     "host",      "steal",       "unsampled",  "iowait",
                                                     "throttled", "host_blocked"};
    return mode < VP_MODE_COUNT ? names[mode] : "other";
}

uint64_t vp_image_serial(void)
{
    static _Atomic uint64_t last;
    return ++last;
}

struct vp_frame vp_mark(struct vp_image *image, const char *path, const char *symbol, uint32_t machine)
{
    if (!image->path)
        *image = vp_image_new(path, VP_IMAGE_GENERATED);
    return (struct vp_frame){.image = image, .symbol = symbol, .machine = machine};
}

enum vp_sampling vp_machine_sampling(const struct vp_machine *machine)
{
    static const struct {
        const char *kind;
        enum vp_sampling sampling;
    } stored[] = {
        {"host", VP_SAMPLED_AS_HOST},           {"kvm", VP_SAMPLED_ON_HOST_EVENTS},
        {"libvirt", VP_SAMPLED_ON_HOST_EVENTS}, {"agent", VP_SAMPLED_FROM_INSIDE},
        {"imported", VP_SAMPLED_ELSEWHERE},
    };
    for (size_t i = 0; i < VP_COUNT(stored); i++)
        if (strcmp(machine->kind, stored[i].kind) == 0)
            return stored[i].sampling;
    return VP_SAMPLED_BY_PAUSES;
}

bool vp_counter_is_clock(const struct vp_counter *counter)
{
    return vp_starts_with(counter->name, "cpu-clock") || vp_starts_with(counter->name, "task-clock");
}

struct vp_sample vp_unsampled_time(uint32_t machine, unsigned cause, struct vp_image *image,
                                   struct vp_frame *frame)
{
    static const char name[] = "[unsampled]";
    *frame = vp_mark(image, name, cause == VP_LOSS_IN_KERNEL ? "[in the kernel]" : name, machine);
    frame->mode = VP_MODE_UNSAMPLED;
    return (struct vp_sample){.machine = machine,
                              .cpu = VP_NO_CPU,
                              .mode = VP_MODE_UNSAMPLED,
                              .task = {VP_NO_TASK, VP_NO_TASK, name, name, ""},
                              .frames = frame,
                              .depth = 1};
}
