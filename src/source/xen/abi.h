/* abi.h: the parts of Xen's hypercall interface that we use, as Xen 4.11 to 4.22 lay them out.
 * Xen takes a 32-bit dom0's arguments in that dom0's own layout, so most of these are plain C; the domctl
 * structures are the same at both widths. The Xen lab checks every offset against Xen's headers. */
#pragma once

#include <stdint.h>

typedef uint64_t vp_xen_u64 __attribute__((aligned(8)));

enum { VP_XEN_MULTICALL = 13, VP_XEN_XENOPROF = 31, VP_XEN_DOMCTL = 36 };
enum { VP_XEN_OLDEST_DOMCTL = 0x10, VP_XEN_NEWEST_DOMCTL = 0x18 };
enum { VP_XEN_SELF = 0x7ff0, VP_XEN_FIRST_RESERVED = 0x7ff0 };

struct vp_xen_multicall {
    unsigned long op, result, arguments[6];
};

enum vp_xen_domctl_command {
    VP_XEN_PAUSE = 3,
    VP_XEN_UNPAUSE = 4,
    VP_XEN_GET_DOMAIN = 5,
    VP_XEN_GET_CONTEXT = 13,
    VP_XEN_GET_VCPU = 14,
    VP_XEN_SCHEDULE = 16,
    VP_XEN_GET_WIDTH = 36,
    VP_XEN_GET_HVM_RECORD = 55,
};

enum {
    VP_XEN_DYING = 1,
    VP_XEN_HVM = 2, /* PVH too */
    VP_XEN_SHUT_DOWN = 4,
    VP_XEN_PAUSED = 8,
    VP_XEN_REASON_SHIFT = 16,
    VP_XEN_POWERED_OFF = 0,
    VP_XEN_HVM_CPU_RECORD = 2,
};

enum { VP_XEN_CREDIT = 5, VP_XEN_CREDIT2 = 6, VP_XEN_SCHEDULE_GET = 1 };

struct vp_xen_domain_info {
    uint16_t id;
    uint32_t flags;
    vp_xen_u64 pages_and_time[7];
    uint32_t online_vcpus, last_vcpu;
};

struct vp_xen_vcpu_info {
    uint32_t vcpu;
    uint8_t online, blocked, running;
    vp_xen_u64 cpu_time;
    uint32_t cpu;
};

struct vp_xen_domctl {
    uint32_t command, version;
    uint16_t domain;
    union {
        uint8_t bytes[128];
        struct vp_xen_domain_info info;
        struct vp_xen_vcpu_info vcpu;
        struct {
            uint32_t vcpu;
            vp_xen_u64 buffer;
        } context;
        struct {
            uint32_t type, instance;
            vp_xen_u64 size, buffer;
        } record;
        struct {
            uint32_t scheduler, command;
            uint16_t weight, cap;
        } schedule;
        uint32_t width;
    };
};

enum vp_xenoprof_command {
    VP_XENOPROF_INIT,
    VP_XENOPROF_RESET_ACTIVE,
    VP_XENOPROF_RESET_PASSIVE,
    VP_XENOPROF_SET_ACTIVE,
    VP_XENOPROF_SET_PASSIVE,
    VP_XENOPROF_RESERVE,
    VP_XENOPROF_COUNTER,
    VP_XENOPROF_SET_UP,
    VP_XENOPROF_ENABLE,
    VP_XENOPROF_START,
    VP_XENOPROF_STOP,
    VP_XENOPROF_DISABLE,
    VP_XENOPROF_RELEASE,
    VP_XENOPROF_SHUT_DOWN,
    VP_XENOPROF_GET_BUFFER,
    VP_XENOPROF_SET_BACKTRACE,
    VP_XENOPROF_GET_IBS_CAPS,
};

enum { VP_XENOPROF_MAX_DOMAINS = 25, VP_XENOPROF_MAX_COUNTERS = 8, VP_XENOPROF_MAX_PAGES = 32 };
enum { VP_XENOPROF_USER, VP_XENOPROF_KERNEL, VP_XENOPROF_XEN };
#define VP_XENOPROF_ESCAPE UINT64_MAX

struct vp_xenoprof_init {
    int32_t counters, is_primary;
    char cpu_type[64];
};

struct vp_xenoprof_buffers {
    int32_t capacity, count, size;
    uint64_t address;
};

struct vp_xenoprof_passive {
    uint16_t domain;
    int32_t capacity, count, size;
    uint64_t address;
};

struct vp_xenoprof_counter {
    uint32_t index;
    uint64_t period;
    uint32_t enabled, event, hypervisor, kernel, user;
    uint64_t unit_mask;
};

struct vp_xenoprof_record {
    uint64_t address;
    uint8_t mode, counter;
};

/* One for each vCPU. */
struct vp_xenoprof_ring {
    uint32_t head, tail, capacity, vcpu;
    uint64_t by_mode[3], lost;
    struct vp_xenoprof_record records[];
};
