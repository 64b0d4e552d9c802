/* kernel.h: the few members of the host kernel's structures that we read. libbpf finds their real places
 * in the kernel's BTF; a name with a ___suffix is another layout of the same structure. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stdint.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

enum { PF_VCPU = 1, PF_KTHREAD = 0x200000, FIRST_NORMAL_PRIORITY = 100 };
enum { OUTSIDE_GUEST_MODE = 0, MEMSLOT_BUCKETS = 128 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sched_info {
    unsigned long long run_delay;
};
struct task_struct {
    unsigned flags;
    int tgid, prio;
    struct mm_struct *mm;
    struct sched_info sched_info;
};
struct upid {
    int nr;
};
struct pid {
    struct upid numbers[1];
};
struct qstr {
    const unsigned char *name;
};
struct dentry {
    struct qstr d_name;
};
struct path {
    struct dentry *dentry;
};
struct super_block {
    unsigned long s_magic;
};
struct inode {
    struct super_block *i_sb;
};
struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};
struct bpf_iter_meta {
    struct seq_file *seq;
};
struct bpf_iter__task_file {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct file *file;
};

struct hlist_node {
    struct hlist_node *next;
};
struct hlist_head {
    struct hlist_node *first;
};
struct kvm_memory_slot {
    struct hlist_node id_node[2];
    uint64_t base_gfn;
    unsigned long npages, userspace_addr;
};
struct kvm_memslots {
    struct hlist_head id_hash[MEMSLOT_BUCKETS];
    int node_idx;
};
struct kvm {
    struct kvm_memslots *memslots[1];
};
struct kvm_vcpu {
    struct kvm *kvm;
    int vcpu_id, vcpu_idx, mode;
    struct pid *pid;
    struct kvm_run *run;
    struct {
        uint32_t queued;
    } async_pf;
};

#pragma clang attribute pop
