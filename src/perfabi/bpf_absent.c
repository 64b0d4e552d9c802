/* In place of bpf.c, in a build without libbpf. */
#include <errno.h>

#include "perfabi/bpf.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static bool refuse(void)
{
    errno = ENOSYS;
    return false;
}

bool vp_bpf_usable(struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED, "use a 64-bit virtprof that was built with clang and libbpf",
                   "this virtprof was built without BPF");
}

struct vp_bpf *vp_bpf_load(const struct vp_bpf_code *code, const struct vp_bpf_setup *setup,
                           struct vp_err *err)
{
    (void)!vp_bpf_usable(err);
    return NULL;
}

void vp_bpf_free(struct vp_bpf *bpf)
{
}

int vp_bpf_map(const struct vp_bpf *bpf, const char *name)
{
    return -1;
}

int vp_bpf_program(const struct vp_bpf *bpf, const char *name)
{
    return -1;
}

bool vp_bpf_attach_event(struct vp_bpf *bpf, const char *program, int event, uint64_t cookie)
{
    return refuse();
}

bool vp_bpf_attach_tracepoint(struct vp_bpf *bpf, const char *program, const char *tracepoint)
{
    return refuse();
}

bool vp_bpf_run(const struct vp_bpf *bpf, const char *program)
{
    return refuse();
}

int vp_bpf_iterate(int program, uint32_t pid)
{
    return -1;
}

bool vp_bpf_get(int map, const void *key, void *value)
{
    return refuse();
}

bool vp_bpf_put(int map, const void *key, const void *value)
{
    return refuse();
}

void vp_bpf_remove(int map, const void *key)
{
}

int vp_bpf_new_ring(size_t size)
{
    return -1;
}

uint32_t vp_bpf_cpus(void)
{
    return 0;
}
// NOLINTEND(misc-unused-parameters)
