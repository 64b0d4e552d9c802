#include "perfabi/platform.h"

#include <stdio.h>

#include "base/file.h"
#include "base/text.h"

#define FIRST_PID_NAMESPACE 0xeffffffcu
enum { XEN_DOM0_FEATURE = 1 << 11 };

static bool is_in_container(void)
{
    struct stat namespace;
    return access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0 ||
           access("/run/systemd/container", F_OK) == 0 ||
           (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != FIRST_PID_NAMESPACE);
}

enum { BARE_METAL, ON_KVM, ON_EMULATOR, XEN_DOM0, XEN_PV, XEN_HVM, ON_OTHER };

static const struct {
    const char *signature, *key, *description, *pmu_remedy;
} platforms[] = {
    [BARE_METAL] = {NULL, "bare-metal", "bare metal",
                    "enable the performance counters in the firmware, end any other user of them, or use a "
                    "kernel that knows this CPU"},
    [ON_KVM] =
        {"KVMKVM", "kvm", "a KVM guest",
         "on the host, start this guest with QEMU's -cpu host (libvirt: <cpu mode='host-passthrough'/> "
         "and <pmu state='on'/>), with kvm.enable_pmu=1; or profile it from there: virtprof record "
         "--all-guests"},
    [ON_EMULATOR] =
        {"TCGTCG", "qemu", "a guest of QEMU's emulator",
         "an emulated CPU has no counters: start this guest with -accel kvm -cpu host, or profile "
         "it from the host: virtprof record --guest qemu:QMP_SOCKET"},
    [XEN_DOM0] = {NULL, "xen-dom0", "Xen's dom0",
                  "boot Xen with vpmu=on, then: echo all >/sys/hypervisor/pmu/pmu_mode"},
    [XEN_PV] =
        {NULL, "xen-pv", "a Xen PV domain",
         "on the host, boot Xen with vpmu=on and write self to /sys/hypervisor/pmu/pmu_mode; or profile "
         "this domain from dom0: virtprof record --guest xen:DOMAIN"},
    [XEN_HVM] = {"XenVMM", "xen-hvm", "a Xen HVM or PVH domain",
                 "on the host, boot Xen with vpmu=on and write self to /sys/hypervisor/pmu/pmu_mode before "
                 "this domain starts; or profile it from dom0: virtprof record --guest xen:DOMAIN"},
    [ON_OTHER] = {NULL, "other", "a guest of ",
                  "turn on virtual performance counters in this machine's settings on the host"},
};

static size_t identify(char signatures[static 2][13])
{
    VP_FREED char *type = vp_read_text("/sys/hypervisor/guest_type", 64);
    VP_FREED char *features = vp_read_text("/sys/hypervisor/properties/features", 256);
    if (features && (strtoull(features, NULL, 16) & XEN_DOM0_FEATURE))
        return XEN_DOM0;
    if (type && strcmp(type, "PV\n") == 0)
        return XEN_PV;
    if (!vp_hypervisor_signatures(vp_sysfs(), signatures))
        return type ? XEN_HVM : BARE_METAL;
    for (size_t i = 2; i-- > 0;)
        for (size_t known = 0; known < VP_COUNT(platforms); known++)
            if (platforms[known].signature && vp_starts_with(signatures[i], platforms[known].signature))
                return known;
    return ON_OTHER;
}

struct vp_platform vp_platform(void)
{
    char signatures[2][13];
    size_t known = identify(signatures);
    struct vp_platform platform = {platforms[known].key, platforms[known].pmu_remedy, "", is_in_container()};
    snprintf(platform.description, sizeof platform.description, "%s%s%s",
             platform.in_container ? "a container on " : "", platforms[known].description,
             known == ON_OTHER ? signatures[0] : "");
    return platform;
}

const char *vp_sysfs(void)
{
    const char *path = getenv("SYSFS_PATH");
    return path && *path ? path : "/sys";
}

bool vp_pmu_is_mediated(void)
{
    static const char *const modules[] = {"kvm_intel", "kvm_amd"};
    bool mediated = false;
    for (size_t i = 0; i < VP_COUNT(modules); i++) {
        VP_FREED char *text =
            vp_read_textf(16, "%s/module/%s/parameters/enable_mediated_pmu", vp_sysfs(), modules[i]);
        mediated |= text && *text == 'Y';
    }
    return mediated;
}
