#include "source/kvm/vmm.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/map.h"
#include "base/remedy.h"
#include "base/text.h"
#include "source/kvm/cpu.h"

enum { MAX_COMMAND_LINE = 1 << 20, MAX_MACHINES = 64, KVM_RUN_REQUEST = 0xae80 };
enum { CALLS_PER_FULL_LOOK = 30, PARENT_OF_KERNEL_THREADS = 2, PF_USER_WORKER = 0x4000 };

/* QEMU's "-name web" or "-name guest=web,debug-threads=on", where two commas stand for one. */
static void read_qemu_name(struct vp_vmm *vmm, const char *text)
{
    for (bool first = true; *text; first = false) {
        struct vp_buffer field = {0};
        for (; *text && (*text != ',' || *++text == ','); text++)
            vp_buffer_put(&field, text, 1);
        const char *value = vp_buffer_text(&field);
        if (vp_starts_with(value, "guest="))
            snprintf(vmm->name, sizeof vmm->name, "%s", value + strlen("guest="));
        else if (first && !strchr(value, '='))
            snprintf(vmm->name, sizeof vmm->name, "%s", value);
        vp_buffer_free(&field);
    }
}

void vp_vmm_read_arguments(struct vp_vmm *vmm, const char *arguments, size_t length)
{
    const char *option = "", *end = arguments + length;
    bool firecracker = false;
    for (const char *word = arguments, *nul; word < end && (nul = memchr(word, 0, (size_t)(end - word)));
         option = word, word = nul + 1) {
        firecracker |= word == arguments && vp_starts_with(vp_base_name(word), "firecracker");
        if (strcmp(option, "-name") == 0 || strcmp(option, "--name") == 0)
            read_qemu_name(vmm, word);
        else if (firecracker && strcmp(option, "--id") == 0)
            snprintf(vmm->name, sizeof vmm->name, "%s", word);
        else if (strcmp(option, "-uuid") == 0)
            snprintf(vmm->uuid, sizeof vmm->uuid, "%s", word);
        else if (strcmp(option, "-cpu") == 0)
            vmm->is_refused = vp_kvm_cpu.refused_option && strstr(word, vp_kvm_cpu.refused_option);
        else if (strcmp(option, "-chardev") == 0)
            vmm->of_libvirt |= strstr(word, "charmonitor") != NULL; /* libvirt's id for its own monitor */
    }
}

void vp_vmm_find_name(struct vp_vmm *vmm)
{
    VP_CLOSED int fd = vp_openf(O_RDONLY, "/proc/%u/cmdline", vmm->pid);
    VP_SCOPED(vp_buffer_free) struct vp_buffer line = {0};
    while (fd >= 0 && line.count < MAX_COMMAND_LINE && vp_read_some(fd, &line, 4096) > 0) {
    }
    vp_vmm_read_arguments(vmm, vp_buffer_text(&line), line.count);
    struct vp_proc_status status;
    if (!vmm->name[0])
        snprintf(vmm->name, sizeof vmm->name, "%.40s-%u",
                 vp_proc_status(vmm->pid, vmm->pid, &status) ? status.name : "kvm", vmm->pid);
}

bool vp_vmm_is_vcpu_file(const char *name, uint32_t *id)
{
    static const char prefix[] = "anon_inode:kvm-vcpu:";
    uint64_t number;
    if (!vp_starts_with(name, prefix) || !vp_parse_number(name + strlen(prefix), 0, INT32_MAX, &number))
        return false;
    *id = (uint32_t)number;
    return true;
}

/* crosvm has a descriptor of the machine for each of its parts. Where the kernel cannot compare them, a
 * second machine shows by its vCPUs. */
static void add_machine(const struct vp_vmm *vmm, vp_ids *machines, uint32_t fd)
{
    VP_EACH (known, machines)
        if (syscall(SYS_kcmp, vmm->pid, vmm->pid, KCMP_FILE, *known, fd) <= 0)
            return;
    vp_vec_push(machines, fd);
}

bool vp_vmm_count(struct vp_vmm *vmm)
{
    VP_FREED char *path = vp_format("/proc/%u/fd", vmm->pid);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    VP_FREED vp_ids machines = {0};
    VP_SCOPED(vp_map_free) struct vp_map vcpus = {0}; /* by id: Firecracker has two descriptors for each */
    bool has_twins = false;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char link[64] = "";
        uint32_t id, fd = (uint32_t)strtoul(entry->d_name, NULL, 10);
        if (readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) < 0)
            continue;
        vmm->is_encrypted |= strcmp(link, "/dev/sev") == 0;
        if (strcmp(link, "anon_inode:kvm-vm") == 0 && machines.count < MAX_MACHINES)
            add_machine(vmm, &machines, fd);
        if (!vp_vmm_is_vcpu_file(link, &id))
            continue;
        uint64_t known = vp_map_get(&vcpus, id);
        has_twins |= known && syscall(SYS_kcmp, vmm->pid, vmm->pid, KCMP_FILE, (uint32_t)known - 1, fd) != 0;
        vp_map_put(&vcpus, id, fd + UINT64_C(1));
        vmm->id_limit = VP_MAX(vmm->id_limit, id + 1);
    }
    closedir(folder);
    vmm->vcpus = (uint32_t)vcpus.count;
    vmm->machines = (uint32_t)VP_MAX(machines.count, has_twins ? 2u : 0u);
    return true;
}

static bool is_qemus_file(const char *path)
{
    return vp_starts_with(vp_base_name(path), "qemu-system-") ||
           vp_starts_with(vp_base_name(path), "qemu-kvm");
}

/* This is asked each second, and to read the mappings is slow and takes the VMM's own lock. */
bool vp_vmm_is_qemu(uint32_t pid)
{
    VP_FREED char *link = vp_format("/proc/%u/exe", pid);
    char program[PATH_MAX] = "";
    if (readlink(link, program, sizeof program - 1) < 0 || !vp_starts_with(vp_base_name(program), "ld-"))
        return is_qemus_file(program);
    VP_FREED char *maps = vp_proc_maps(pid, pid);
    struct vp_proc_region region;
    for (char *rest = maps; maps && vp_proc_next_region(&rest, &region);)
        if (region.permissions[2] == 'x' && is_qemus_file(region.path))
            return true;
    return false;
}

bool vp_vmm_takes_kicks(uint32_t pid)
{
    return vp_vmm_is_qemu(pid) && vp_proc_has_handler(pid, VP_VMM_KICK);
}

bool vp_vmm_read(uint32_t pid, struct vp_vmm *out, struct vp_err *err)
{
    *out = (struct vp_vmm){.pid = vp_proc_process_of(pid)};
    if (!vp_vmm_count(out))
        return errno == EACCES
                   ? vp_fail(err, VP_E_DENIED, VP_RUN_AS_ROOT, "may not look into process %u", pid)
                   : vp_fail(err, VP_E_GONE, "see virtprof guests", "there is no process %u", pid);
    if (out->vcpus == 0)
        return vp_fail(err, VP_E_GONE,
                       "see virtprof guests; an emulated guest is recorded with qemu:QMP_SOCKET",
                       "process %u runs no KVM guest", pid);
    vp_vmm_find_name(out);
    return true;
}

bool vp_vmm_refuse(uint32_t pid, struct vp_err *err)
{
    return vp_fail(err, VP_E_UNSUPPORTED, "record in the guest with perf, and import that",
                   "process %u runs %s, which is not supported", pid, vp_kvm_cpu.refused_guest);
}

bool vp_kvm_is_loaded(void)
{
    return access("/sys/module/kvm", F_OK) == 0;
}

/* To look at every descriptor of a large host takes long. KVM announces each new machine as a device event,
 * just before its descriptor shows, so all are looked at in the two calls after one, and now and then. */
static bool may_have_news(void)
{
    static int64_t seen[2] = {-1, -1};
    static unsigned calls;
    int64_t now = vp_read_number("/sys/kernel/uevent_seqnum", -1);
    bool news = now < 0 || now != seen[0] || now != seen[1] || calls % CALLS_PER_FULL_LOOK == 0;
    seen[calls++ % 2] = now;
    return news;
}

void vp_vmm_find_all(vp_vmms *out)
{
    static vp_ids candidates;
    if (vp_kvm_is_loaded() && may_have_news()) {
        candidates.count = 0;
        vp_proc_processes(&candidates);
    }
    size_t kept = 0;
    VP_EACH (pid, &candidates) {
        struct vp_vmm vmm = {.pid = *pid};
        if (vp_vmm_count(&vmm) && vmm.machines + vmm.vcpus > 0)
            candidates.at[kept++] = *pid;
        if (vmm.vcpus > 0) {
            vp_vmm_find_name(&vmm);
            vp_vec_push(out, vmm);
        }
    }
    candidates.count = kept;
}

/* 0 unless just one of them calls itself that. */
static uint32_t vmm_by_inner_id(uint32_t inner)
{
    VP_FREED vp_vmms all = {0};
    uint32_t found = 0, count = 0;
    vp_vmm_find_all(&all);
    VP_EACH (vmm, &all)
        if (vp_proc_inner_id(vmm->pid) == inner && count++ == 0)
            found = vmm->pid;
    return count == 1 ? found : 0;
}

static bool number_in(const char *name, const char *prefix, uint64_t *out)
{
    return vp_starts_with(name, prefix) && vp_parse_number(name + strlen(prefix), 1, INT32_MAX, out);
}

uint32_t vp_vmm_served_by(uint32_t pid)
{
    struct vp_proc_status status;
    uint64_t id;
    if (!vp_proc_status(pid, pid, &status) || status.parent != PARENT_OF_KERNEL_THREADS)
        return 0;
    /* The first is named by a thread's id on the host, the second by the VMM's id in its own container. */
    return number_in(status.name, "vhost-", &id)     ? vp_proc_process_of((uint32_t)id)
           : number_in(status.name, "kvm-pit/", &id) ? vmm_by_inner_id((uint32_t)id)
                                                     : 0;
}

bool vp_vmm_sleeping_vcpu(uint32_t pid, uint32_t tid, uint32_t *vcpu)
{
    VP_FREED char *text = vp_read_textf(256, "/proc/%u/task/%u/syscall", pid, tid);
    char *rest = text, link[64] = "";
    if (!text || strtoul(rest, &rest, 10) != vp_host_cpu.ioctl_number)
        return false;
    VP_FREED char *descriptor = vp_format("/proc/%u/fd/%lu", pid, strtoul(rest, &rest, 16));
    /* A worker that KVM starts within that call keeps its registers, and so seems to be in it too. */
    struct vp_proc_status status;
    return strtoul(rest, NULL, 16) == KVM_RUN_REQUEST && readlink(descriptor, link, sizeof link - 1) > 0 &&
           vp_vmm_is_vcpu_file(link, vcpu) && vp_proc_status(pid, tid, &status) &&
           !(status.flags & PF_USER_WORKER);
}
