/* threads.h: a guest's vCPU threads, and the time in which they do not run. No event sees that, so it is
 * taken from the scheduler's statistics and stored as samples at the first event's rate. All zero but for the
 * first three members is empty. */
#pragma once

#include "base/memory.h"
#include "relay/vcpu_thread.h"
#include "source/kvm/last_exit.h"
#include "stream/event.h"

enum { VP_KVM_SLEEPS_KEPT = 8 };

struct vp_kvm_thread {
    uint32_t tid, vcpu;
    uint64_t known_since;          /* to the BPF programs, at the latest */
    uint64_t read_at, ran, waited; /* as last read; read_at is 0 before that */
    int64_t idle, steal;           /* nanoseconds that are not samples yet */
    uint64_t idle_since;
    /* Why it slept at the last few looks; and how many there have been, and were when they were last used. */
    struct vp_standstill sleeps[VP_KVM_SLEEPS_KEPT];
    uint64_t looks, looks_used, batch, turn;
    bool looks_were_own;                 /* the last was not the probe's */
    bool awaits_pages;                   /* at the last survey */
    struct vp_kvm_exit_watch interrupts; /* without BPF */
    bool watched;                        /* that has been tried */
};

struct vp_kvm_threads {
    uint32_t pid, machine;
    uint32_t event; /* the first that sees guests */
    VP_VEC(struct vp_kvm_thread) all;
    uint64_t ran; /* all of them, in the time that is accounted for */
    /* The weights of their samples of the first event; and as they were, with `ran`, when all the samples of
     * the time that is accounted for had come. */
    double weight, settled_weight, settled_ran;
    uint64_t accounted;        /* when; 0 once it is settled */
    uint64_t met, ran_by_then; /* both count from when the last new thread was first read */
    struct vp_quotas quotas;
    struct vp_host_neighbours *neighbours; /* borrowed; may be NULL */
    vp_frames frames;
    struct vp_kvm_tracepoints tracepoints; /* all zero until they are needed */
};

struct vp_kvm_thread *vp_kvm_thread_find(const struct vp_kvm_threads *threads, uint32_t tid);
/* With VP_NO_CPU, a new thread gets the lowest number that is free. */
struct vp_kvm_thread *vp_kvm_thread_meet(struct vp_kvm_threads *threads, uint32_t tid, uint32_t vcpu);
/* Without BPF: meets those that sleep in a vCPU now. */
void vp_kvm_threads_search(struct vp_kvm_threads *threads);
/* Without BPF: did this tick, which perf calls the guest's, really come in the host, just after an exit? */
bool vp_kvm_threads_tick_is_hosts(struct vp_kvm_threads *threads, const struct vp_sample *tick);
/* A sample of the first event, on one of the threads. */
void vp_kvm_threads_see(struct vp_kvm_threads *threads, uint64_t time, uint64_t weight);
/* A sample that only tells why that thread slept. */
void vp_kvm_threads_see_sleep(struct vp_kvm_threads *threads, uint32_t tid, const struct vp_sample *sample);
/* The cycles that they use in a nanosecond of work. Idle and stolen time is given as many, so that its share
 * of the weight is its share of the time. It starts from the `nominal` figure. */
double vp_kvm_threads_speed(const struct vp_kvm_threads *threads, double nominal);
/* Emits a sample for each `interval` that a thread has slept or waited since the last call. Unless it is
 * the `last`, sleep may be kept back until its reason has come. */
void vp_kvm_threads_account(struct vp_kvm_threads *threads, uint64_t interval, uint64_t weight, bool stacks,
                            bool last, const struct vp_sink *sink);
void vp_kvm_threads_free(struct vp_kvm_threads *threads);
