#include "source/perf/hotplug.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"

#define CHECK_INTERVAL (150 * VP_MILLISECOND)
#define GOES_OFFLINE "offline@/devices/system/cpu/cpu"

void vp_hotplug_start(struct vp_hotplug *hotplug)
{
    hotplug->started = true;
    hotplug->uevents = vp_open_uevents();
}

static struct vp_cpuset read_departures(const struct vp_hotplug *hotplug)
{
    struct vp_cpuset gone = {0};
    char text[64];
    uint64_t cpu;
    for (ssize_t count; (count = recv(hotplug->uevents, text, sizeof text - 1, 0)) >= 0;) {
        text[count] = 0;
        if (vp_starts_with(text, GOES_OFFLINE) &&
            vp_parse_number(text + strlen(GOES_OFFLINE), 0, VP_MAX_CPUS - 1, &cpu))
            vp_cpuset_add(&gone, (uint32_t)cpu);
    }
    return gone;
}

vp_ids vp_hotplug_arrivals(struct vp_hotplug *hotplug, uint64_t now)
{
    vp_ids arrived = {0};
    if (now - hotplug->checked < CHECK_INTERVAL)
        return arrived;
    hotplug->checked = now;
    struct vp_cpuset before = hotplug->online, gone = read_departures(hotplug);
    vp_cpuset_online(&hotplug->online);
    for (uint32_t word = 0; word < VP_COUNT(gone.bits); word++)
        for (uint64_t bits = hotplug->online.bits[word] & (~before.bits[word] | gone.bits[word]); bits;
             bits &= bits - 1)
            vp_vec_push(&arrived, 64 * word + (uint32_t)__builtin_ctzll(bits));
    return arrived;
}

void vp_hotplug_close(struct vp_hotplug *hotplug)
{
    if (hotplug->started)
        vp_fd_drop(&hotplug->uevents);
}
