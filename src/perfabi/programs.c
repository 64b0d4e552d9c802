#include "perfabi/programs.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include "base/file.h"

enum { MAX_FUNCTIONS = 256 };

static int call(enum bpf_cmd command, union bpf_attr *attr)
{
    return (int)syscall(SYS_bpf, command, attr, sizeof *attr);
}

/* Fills in the program after *id, and moves *id on to it. */
static bool next_program(uint32_t *id, struct bpf_prog_info *info)
{
    union bpf_attr attr;
    do {
        memset(&attr, 0, sizeof attr);
        attr.start_id = *id;
        if (call(BPF_PROG_GET_NEXT_ID, &attr) != 0)
            return false;
        *id = attr.prog_id = attr.next_id;
        attr.next_id = 0;
        VP_CLOSED int fd = call(BPF_PROG_GET_FD_BY_ID, &attr);
        attr.info.bpf_fd = (uint32_t)fd;
        attr.info.info_len = sizeof *info;
        attr.info.info = (uintptr_t)info;
        if (fd >= 0 && call(BPF_OBJ_GET_INFO_BY_FD, &attr) == 0)
            return true;
    } while (errno == ENOENT);
    return false;
}

void vp_program_sizes(struct vp_map *sizes)
{
    for (uint32_t id = 0;;) {
        uint64_t addresses[MAX_FUNCTIONS] = {0};
        uint32_t lengths[MAX_FUNCTIONS] = {0};
        struct bpf_prog_info info = {.nr_jited_ksyms = MAX_FUNCTIONS,
                                     .nr_jited_func_lens = MAX_FUNCTIONS,
                                     .jited_ksyms = (uintptr_t)addresses,
                                     .jited_func_lens = (uintptr_t)lengths};
        if (!next_program(&id, &info))
            return;
        for (size_t i = 0; i < MAX_FUNCTIONS && addresses[i] && lengths[i]; i++)
            vp_map_put(sizes, addresses[i], lengths[i]);
    }
}

bool vp_tracing_programs_loaded(void)
{
    for (uint32_t id = 0;;) {
        struct bpf_prog_info info = {0};
        if (!next_program(&id, &info))
            return false;
        if (info.type == BPF_PROG_TYPE_KPROBE || info.type == BPF_PROG_TYPE_TRACEPOINT)
            return true;
    }
}
