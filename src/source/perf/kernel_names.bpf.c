/* Never attached: each run asks the kernel's own symbol table one question. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "source/perf/kernel_names_shared.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct vp_kernel_question));
} questions SEC(".maps");

SEC("syscall")
int name_of(void *context __attribute__((unused)))
{
    static const char format[] = "%pS";
    struct vp_kernel_question *question = bpf_map_lookup_elem(&questions, &(uint32_t){0});
    return !question || bpf_snprintf(question->text, sizeof question->text, format,
                                     &(__u64){question->address}, sizeof(__u64)) <= 0;
}

/* It fails where kernel.kptr_restrict hides addresses from us. */
SEC("syscall")
int address_of(void *context __attribute__((unused)))
{
    struct vp_kernel_question *question = bpf_map_lookup_elem(&questions, &(uint32_t){0});
    __u64 address = 0;
    if (!question || bpf_kallsyms_lookup_name(question->text, sizeof question->text, 0, &address) != 0)
        return 1;
    question->address = address;
    return 0;
}

char licence[] SEC("license") = "GPL";
