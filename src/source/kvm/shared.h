/* shared.h: the maps and records that pass between the BPF programs and virtprof. Plain data. */
#pragma once

#include "relay/hypervisor.h"

/* A sampling event's cookie: its counter's number, and these. */
enum vp_kvm_cookie {
    VP_KVM_COUNTER_MASK = 0xff,
    VP_KVM_NOT_FOR_HOST = 0x100,
    VP_KVM_ONLY_IN_GUEST = 0x200,
    VP_KVM_ONLY_IN_HOST = 0x400,
    VP_KVM_BY_NMI = 0x800,
    VP_KVM_ONLY_CHAINS = 0x1000, /* its samples all go on to perf's ring */
};

/* The reader hands a snapshot's weight on untouched, so it carries a tag: what the snapshot was taken for. */
enum vp_kvm_purpose {
    VP_KVM_SAMPLE,    /* detail: the counter; value: the real weight */
    VP_KVM_CAUSE,     /* of the host's work. Detail: the counter; value: see vp_kvm_cause */
    VP_KVM_EXIT_SITE, /* detail: the reason; value: how many exits it stands for */
    VP_KVM_HELD,      /* value: vp_kvm_region of its address, above the thread */
    VP_KVM_ASLEEP,    /* see sleeps.h. Value: the thread */
};
enum { VP_KVM_VALUE_BITS = 48, VP_KVM_DETAIL_BITS = 8, VP_KVM_PURPOSE_MASK = 15 };
#define VP_KVM_VALUE_MASK ((UINT64_C(1) << VP_KVM_VALUE_BITS) - 1)
/* In a tag: the vCPU was kicked for this one; or would have been, but for the budget. */
#define VP_KVM_STOPPED (UINT64_C(1) << 63)
#define VP_KVM_PASSED_OVER (UINT64_C(1) << 62)

static inline uint64_t vp_kvm_tag(uint64_t purpose, uint8_t detail, uint64_t value)
{
    return (purpose << VP_KVM_DETAIL_BITS | detail) << VP_KVM_VALUE_BITS | (value & VP_KVM_VALUE_MASK);
}

static inline enum vp_kvm_purpose vp_kvm_purpose_of(uint64_t tag)
{
    return tag >> (VP_KVM_VALUE_BITS + VP_KVM_DETAIL_BITS) & VP_KVM_PURPOSE_MASK;
}

/* A cause's value holds, from the lowest bit: the thread, the exit's reason, and how much later than the
 * host's sample it was taken, in units of 16 microseconds. */
enum { VP_KVM_THREAD_BITS = 22, VP_KVM_DELAY_AT = 30, VP_KVM_DELAY_UNIT = 1 << 14 };

/* Programs lie at random places, so without BPF this is the best that tells one from another. */
static inline uint32_t vp_kvm_region(uint64_t address)
{
    return (address >> 30) % (1 << (VP_KVM_VALUE_BITS - VP_KVM_THREAD_BITS));
}

static inline uint64_t vp_kvm_cause(uint8_t counter, uint32_t tid, uint8_t reason)
{
    return vp_kvm_tag(VP_KVM_CAUSE, counter, (uint64_t)reason << VP_KVM_THREAD_BITS | tid);
}

static inline uint64_t vp_kvm_cause_delayed(uint64_t tag, uint64_t delay)
{
    uint64_t units = delay / VP_KVM_DELAY_UNIT, most = VP_KVM_VALUE_MASK >> VP_KVM_DELAY_AT;
    return tag | (units < most ? units : most) << VP_KVM_DELAY_AT;
}

enum { VP_KVM_REASONS = 256 };
enum { VP_KVM_OTHER_REASON = VP_KVM_REASONS - 1 };

/* By the VMM's pid. While it is there, the VMM's samples are the guest's. */
struct vp_kvm_claim {
    uint64_t sent, ring_full, unreadable; /* each sample of the guest's own code adds to one of these */
    uint64_t kicks, kicked_time, passed_over;
};

/* By the VMM's pid. While it is there, the VMM's vCPUs may be kicked. */
struct vp_kvm_kicks {
    uint32_t signal, percent; /* of any second, for which that may keep a vCPU from running */
};

enum { VP_KVM_MOST_PENDING = 4 };

struct vp_kvm_kicked {
    struct vp_kvm_pending {
        uint64_t tag, time;
    } pending[VP_KVM_MOST_PENDING]; /* the samples that wait for KVM to return */
    uint32_t count;
    uint32_t in_vmm;          /* which could use a signal up before it calls KVM again */
    uint64_t exits;           /* KVM's count of them, at the last of those samples */
    uint64_t since, waited;   /* when the vCPU began to stand still for them, or 0; and its run delay then */
    uint64_t due, usual_cost; /* the budget allows no kick before then; and what one takes */
    /* The samples that wanted one, in this window of time and the last: of the host's work, and of the guest.
     */
    uint64_t window;
    uint32_t demand[2], last_demand[2];
    int64_t credit[2]; /* the chances of those since the last kick */
};

/* By the CPU: the samples that did not go on into perf's ring. */
struct vp_kvm_intercepted {
    uint64_t by_counter[VP_KVM_COUNTER_MASK + 1];
};

/* By the thread's id. */
struct vp_kvm_vcpu {
    uint64_t address; /* of its struct kvm_vcpu */
    uint64_t left_at; /* when the exit began that is now being handled; or 0 */
    uint32_t pid, reason;
    struct vp_kvm_kicked kicked;
    struct vp_kvm_exits {
        uint64_t count, time;
        uint64_t sampled_count, sampled_at;
        uint32_t stride, next; /* about one in `stride` is sampled; the next, after `next` */
    } exits[VP_KVM_REASONS];
};

enum { VP_KVM_LONGEST_CHAIN = 127 };

/* See chains.h. */
struct vp_kvm_chain {
    uint64_t time, guest_pc;
    uint32_t cpu, tid, counter;
    uint32_t depth;                           /* 0: it did interrupt the guest */
    uint64_t addresses[VP_KVM_LONGEST_CHAIN]; /* the sampled one, then return addresses */
};

/* The key of a vCPU's capture program. */
struct vp_kvm_process_key {
    uint64_t vmm, process;
};

static inline uint64_t vp_kvm_capture_key(uint32_t pid, uint32_t vcpu)
{
    return (uint64_t)pid << 32 | vcpu;
}

/* What the iterator writes about a VMM: a record for each vCPU and, with the first, for each memory slot. */
struct vp_kvm_finding {
    enum { VP_KVM_FOUND_VCPU, VP_KVM_FOUND_SLOT } kind;
    uint32_t pid;
    uint64_t vm; /* tells one process's machines apart */
    union {
        struct vp_kvm_found_vcpu {
            uint64_t address;
            uint32_t id;                /* the VMM's */
            uint32_t is_refused;        /* see vp_kvm_cpu */
            uint32_t tid;               /* 0 if it has never run */
            uint32_t timer_thread;      /* the kernel's, for this guest's timer chip; or 0 */
            uint64_t awaited_pages;     /* that the host reads in, while the vCPU runs on or halts */
            struct vp_vcpu_state state; /* of a vCPU that runs on: a hint, and no sample */
        } vcpu;
        struct vp_ram_region slot;
    };
};

/* A slot's record is cut short, since all of them must fit the iterator's buffer. */
#define VP_KVM_SLOT_FINDING_SIZE (offsetof(struct vp_kvm_finding, slot) + sizeof(struct vp_ram_region))

struct vp_kvm_settings {
    uint32_t variant;       /* see vp_kvm_variant */
    uint32_t cached_only;   /* trust only what KVM has cached, as we must on Intel */
    uint32_t awaits_guests; /* keep the samples of VMMs that are not claimed yet */
    uint32_t counts_exits;
    uint32_t page_size; /* the host's */
};
