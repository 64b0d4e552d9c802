#include "perfabi/bpf.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/remedy.h"

#define FIRST_PID_NAMESPACE 0xeffffffcu

struct vp_bpf {
    struct bpf_object *object;
    VP_VEC(int) links;
};

bool vp_bpf_usable(struct vp_err *err)
{
    struct utsname system = {0};
    struct stat namespace;
    uname(&system);
    if (access("/sys/kernel/btf/vmlinux", R_OK) != 0)
        return vp_fail(err, VP_E_UNSUPPORTED, "use a kernel with CONFIG_DEBUG_INFO_BTF",
                       "this machine's kernel has no BTF");
    if (vp_bpf_reads_can_deadlock(system.release, system.version))
        return vp_fail(err, VP_E_UNSUPPORTED, "use Linux 6.1.36, 6.3.10 or later",
                       "BPF programs that read a process's memory can lock up Linux %s", system.release);
    if (geteuid() != 0)
        return vp_fail(err, VP_E_DENIED, VP_RUN_AS_ROOT, "BPF needs root");
    if (stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != FIRST_PID_NAMESPACE)
        return vp_fail(err, VP_E_UNSUPPORTED, "give the container the host's pid namespace",
                       "BPF does not know processes by this container's numbers");
    return true;
}

static int print_if_asked(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && getenv("VIRTPROF_BPF_LOG") ? vfprintf(stderr, format, arguments) : 0;
}

static bool configure(struct bpf_object *object, const struct vp_bpf_setup *setup)
{
    for (const struct vp_bpf_size *size = setup->sizes; size && size->map; size++) {
        struct bpf_map *map = bpf_object__find_map_by_name(object, size->map);
        if (!map || bpf_map__set_max_entries(map, size->entries) != 0)
            return false;
    }
    if (setup->unused)
        bpf_program__set_autoload(bpf_object__find_program_by_name(object, setup->unused), false);
    struct bpf_map *settings = bpf_object__find_map_by_name(object, ".rodata.settings");
    return !setup->settings ||
           (settings && bpf_map__set_initial_value(settings, setup->settings, setup->settings_size) == 0);
}

struct vp_bpf *vp_bpf_load(const struct vp_bpf_code *code, const struct vp_bpf_setup *setup,
                           struct vp_err *err)
{
    if (!vp_bpf_usable(err))
        return NULL;
    libbpf_set_print(print_if_asked);
    struct vp_bpf *bpf = vp_new(struct vp_bpf);
    bpf->object = bpf_object__open_mem(code->bytes, code->size, NULL);
    if (bpf->object && configure(bpf->object, setup) && bpf_object__load(bpf->object) == 0)
        return bpf;
    vp_err_set_errno(err,
                     "it takes Linux 5.17 or later, not locked down; VIRTPROF_BPF_LOG=1 shows the details",
                     "the kernel refuses the BPF programs");
    vp_bpf_free(bpf);
    return NULL;
}

void vp_bpf_free(struct vp_bpf *bpf)
{
    if (!bpf)
        return;
    VP_EACH (link, &bpf->links)
        close(*link);
    vp_vec_free(&bpf->links);
    bpf_object__close(bpf->object);
    free(bpf);
}

int vp_bpf_map(const struct vp_bpf *bpf, const char *name)
{
    return bpf_object__find_map_fd_by_name(bpf->object, name);
}

int vp_bpf_program(const struct vp_bpf *bpf, const char *name)
{
    return bpf_program__fd(bpf_object__find_program_by_name(bpf->object, name));
}

static bool keep_link(struct vp_bpf *bpf, int link)
{
    if (link >= 0)
        vp_vec_push(&bpf->links, link);
    return link >= 0;
}

bool vp_bpf_attach_event(struct vp_bpf *bpf, const char *program, int event, uint64_t cookie)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
    return keep_link(bpf, bpf_link_create(vp_bpf_program(bpf, program), event, BPF_PERF_EVENT, &options));
}

bool vp_bpf_attach_tracepoint(struct vp_bpf *bpf, const char *program, const char *tracepoint)
{
    return keep_link(bpf, bpf_raw_tracepoint_open(tracepoint, vp_bpf_program(bpf, program)));
}

bool vp_bpf_run(const struct vp_bpf *bpf, const char *program)
{
    LIBBPF_OPTS(bpf_test_run_opts, run);
    return bpf_prog_test_run_opts(vp_bpf_program(bpf, program), &run) == 0 && run.retval == 0;
}

int vp_bpf_iterate(int program, uint32_t pid)
{
    union bpf_iter_link_info only = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &only, .iter_info_len = sizeof only);
    VP_CLOSED int link = bpf_link_create(program, 0, BPF_TRACE_ITER, &options);
    if (link < 0)
        link = bpf_link_create(program, 0, BPF_TRACE_ITER, NULL);
    int fd = link < 0 ? -1 : bpf_iter_create(link);
    return VP_MAX(fd, -1);
}

bool vp_bpf_get(int map, const void *key, void *value)
{
    return bpf_map_lookup_elem(map, key, value) == 0;
}

bool vp_bpf_put(int map, const void *key, const void *value)
{
    return bpf_map_update_elem(map, key, value, BPF_ANY) == 0;
}

void vp_bpf_remove(int map, const void *key)
{
    bpf_map_delete_elem(map, key);
}

int vp_bpf_new_ring(size_t size)
{
    int fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "virtprof", 0, 0, (uint32_t)size, NULL);
    return VP_MAX(fd, -1);
}

uint32_t vp_bpf_cpus(void)
{
    int count = libbpf_num_possible_cpus();
    return (uint32_t)VP_MAX(count, 0);
}
