/* Never attached: it lists the user's registers that threads have saved on entering the kernel. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "source/perf/saved_shared.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct {
    int pid, tgid;
    unsigned long nvcsw, nivcsw;
};
struct pt_regs___own {
    unsigned long sp;
};
struct bpf_iter_meta {
    struct seq_file *seq;
};
struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};
#pragma clang attribute pop

SEC("iter/task")
int on_task(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    struct vp_saved_thread saved = {task->tgid, task->pid, .switches = task->nvcsw + task->nivcsw};
    uint32_t length = bpf_core_type_size(struct pt_regs___own);
    if (length <= sizeof saved.registers &&
        bpf_probe_read_kernel(saved.registers, length, (void *)bpf_task_pt_regs(task)) == 0)
        saved.length = length;
    bpf_seq_write(context->meta->seq, &saved, sizeof saved);
    return 0;
}

char licence[] SEC("license") = "GPL";
