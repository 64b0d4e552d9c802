#include "source/kvm/vmm.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/remedy.h"
#include "base/text.h"

enum { MAX_COMMAND_LINE = 1 << 20, KVM_RUN_REQUEST = 0xae80 };
enum { CALLS_PER_FULL_LOOK = 30, PARENT_OF_KERNEL_THREADS = 2 };
static const char vcpu_link[] = "anon_inode:kvm-vcpu:";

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
        else if (strcmp(option, "-chardev") == 0)
            vmm->of_libvirt |= strstr(word, "charmonitor") != NULL; /* libvirt's id for its own monitor */
    }
}

static void find_name(struct vp_vmm *vmm)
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

bool vp_vmm_count(struct vp_vmm *vmm)
{
    VP_FREED char *path = vp_format("/proc/%u/fd", vmm->pid);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char link[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) < 0)
            continue;
        vmm->machines += strcmp(link, "anon_inode:kvm-vm") == 0;
        vmm->vcpus += vp_starts_with(link, vcpu_link);
    }
    closedir(folder);
    return true;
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
    find_name(out);
    return true;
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
            find_name(&vmm);
            vp_vec_push(out, vmm);
        }
    }
    candidates.count = kept;
}

uint32_t vp_vmm_served_by(uint32_t pid)
{
    static const char *const prefixes[] = {"vhost-", "kvm-pit/"};
    struct vp_proc_status status;
    uint64_t tid;
    if (!vp_proc_status(pid, pid, &status) || status.parent != PARENT_OF_KERNEL_THREADS)
        return 0;
    for (size_t i = 0; i < VP_COUNT(prefixes); i++)
        if (vp_starts_with(status.name, prefixes[i]) &&
            vp_parse_number(status.name + strlen(prefixes[i]), 1, INT32_MAX, &tid))
            return vp_proc_process_of((uint32_t)tid);
    return 0;
}

bool vp_vmm_sleeping_vcpu(uint32_t pid, uint32_t tid, uint32_t *vcpu)
{
    VP_FREED char *text = vp_read_textf(256, "/proc/%u/task/%u/syscall", pid, tid);
    char *rest = text, link[64] = "";
    if (!text || strtoul(rest, &rest, 10) != vp_host_cpu.ioctl_number)
        return false;
    VP_FREED char *descriptor = vp_format("/proc/%u/fd/%lu", pid, strtoul(rest, &rest, 16));
    uint64_t number;
    if (strtoul(rest, NULL, 16) != KVM_RUN_REQUEST || readlink(descriptor, link, sizeof link - 1) < 0 ||
        !vp_starts_with(link, vcpu_link) || !vp_parse_number(link + strlen(vcpu_link), 0, INT32_MAX, &number))
        return false;
    *vcpu = (uint32_t)number;
    return true;
}
