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

static enum vp_platform_kind kind_of(const char *signature)
{
    VP_FREED char *type = vp_read_text("/sys/hypervisor/guest_type", 64);
    VP_FREED char *features = vp_read_text("/sys/hypervisor/properties/features", 256);
    if (features && (strtoull(features, NULL, 16) & XEN_DOM0_FEATURE))
        return VP_XEN_DOM0;
    if (type && strcmp(type, "PV\n") == 0)
        return VP_XEN_PV;
    if (!signature)
        return VP_BARE_METAL;
    return vp_starts_with(signature, "XenVMM")   ? VP_XEN_HVM
           : vp_starts_with(signature, "KVMKVM") ? VP_ON_KVM
           : vp_starts_with(signature, "TCGTCG") ? VP_ON_EMULATOR
                                                 : VP_ON_OTHER;
}

struct vp_platform vp_platform(void)
{
    static const char *const words[][2] = {
        [VP_BARE_METAL] = {"bare-metal", "bare metal"},
        [VP_ON_KVM] = {"kvm", "a KVM guest"},
        [VP_ON_EMULATOR] = {"qemu", "a guest of QEMU's emulator"},
        [VP_XEN_DOM0] = {"xen-dom0", "Xen's dom0"},
        [VP_XEN_PV] = {"xen-pv", "a Xen PV domain"},
        [VP_XEN_HVM] = {"xen-hvm", "a Xen HVM or PVH domain"},
        [VP_ON_OTHER] = {"other", "a guest of "},
    };
    char signature[13] = "";
    enum vp_platform_kind kind = kind_of(vp_hypervisor_signature(signature) ? signature : NULL);
    struct vp_platform platform = {kind, words[kind][0], "", is_in_container()};
    snprintf(platform.description, sizeof platform.description, "%s%s%s",
             platform.in_container ? "a container on " : "", words[kind][1],
             kind == VP_ON_OTHER ? signature : "");
    return platform;
}
