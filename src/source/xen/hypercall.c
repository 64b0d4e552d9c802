#include "source/xen/hypercall.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/remedy.h"

#define BUFFER_DEVICE "/dev/xen/hypercall"

struct privcmd_call {
    uint64_t op, arguments[5];
};
#define PRIVCMD_CALL _IOC(_IOC_NONE, 'P', 0, sizeof(struct privcmd_call))

static bool has_dom0_feature(void)
{
    enum { FEATURE_DOM0 = 11 };
    VP_FREED char *features = vp_read_text("/sys/hypervisor/properties/features", 256);
    size_t digits = features ? strspn(features, "0123456789abcdef") : 0;
    return digits >= 8 && (strtoul(features + digits - 8, NULL, 16) >> FEATURE_DOM0 & 1);
}

/* On another CPU, Xen's structures are not those that we know. */
static bool is_known_cpu(void)
{
    return vp_host_cpu.abi == VP_ABI_X86_64;
}

bool vp_xen_is_dom0(void)
{
    return is_known_cpu() && has_dom0_feature();
}

bool vp_xen_need_dom0(const char *remedy, struct vp_err *err)
{
    if (!is_known_cpu())
        return vp_fail(err, VP_E_UNSUPPORTED, "run virtprof-agent in the domain",
                       "Xen on Arm is not supported");
    return has_dom0_feature() || vp_fail(err, VP_E_UNSUPPORTED, remedy, "this machine is not a Xen dom0");
}

bool vp_xen_call(const struct vp_xen *xen, unsigned op, uintptr_t first, uintptr_t second)
{
    return ioctl(xen->fd, PRIVCMD_CALL, &(struct privcmd_call){op, {first, second}}) >= 0;
}

void vp_xen_prepare(struct vp_xen_call *call, unsigned op, uintptr_t first, uintptr_t second)
{
    /* The outcome first, and by itself: we may die between any two stores. */
    call->entry.result = VP_XEN_NOT_DONE;
    atomic_signal_fence(memory_order_seq_cst);
    call->entry.op = op;
    call->entry.arguments[0] = first;
    call->entry.arguments[1] = second;
}

bool vp_xen_perform(const struct vp_xen *xen, struct vp_xen_call *call)
{
    if (!vp_xen_call(xen, VP_XEN_MULTICALL, (uintptr_t)&call->entry, 1))
        return false;
    errno = -(int)call->entry.result;
    return call->entry.result == VP_XEN_DONE;
}

bool vp_xen_domctl(const struct vp_xen *xen, struct vp_xen_domctl *domctl)
{
    struct vp_xen_domctl *shared = xen->page->domctls;
    *shared = *domctl;
    shared->version = xen->domctl_version;
    bool done = vp_xen_call(xen, VP_XEN_DOMCTL, (uintptr_t)shared, 0);
    *domctl = *shared;
    return done;
}

bool vp_xen_get_domain(const struct vp_xen *xen, uint16_t id, struct vp_xen_domain_info *out)
{
    struct vp_xen_domctl domctl = {.command = VP_XEN_GET_DOMAIN, .domain = id};
    if (!vp_xen_domctl(xen, &domctl))
        return false;
    *out = domctl.info;
    errno = ESRCH; /* before 4.18, Xen answers with the next domain that there is */
    return out->id == id;
}

void vp_xen_get_vcpus(const struct vp_xen *xen, uint16_t id, uint32_t count, struct vp_xen_vcpu_info *out)
{
    struct vp_xen_page *page = xen->page;
    for (uint32_t first = 0; first < count; first += VP_XEN_BATCH) {
        uint32_t batch = VP_MIN(count - first, (uint32_t)VP_XEN_BATCH);
        for (uint32_t i = 0; i < batch; i++) {
            page->domctls[i] =
                (struct vp_xen_domctl){VP_XEN_GET_VCPU, xen->domctl_version, id, .vcpu = {.vcpu = first + i}};
            page->entries[i] = (struct vp_xen_multicall){VP_XEN_DOMCTL, 0, {(uintptr_t)&page->domctls[i]}};
        }
        vp_xen_call(xen, VP_XEN_MULTICALL, (uintptr_t)page->entries, batch);
        for (uint32_t i = 0; i < batch; i++)
            out[first + i] = page->domctls[i].vcpu;
    }
}

static int open_device(const char *path, struct vp_err *err)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        vp_err_set_errno(err, errno == ENOENT ? "load the module xen-privcmd" : VP_RUN_AS_ROOT,
                         "cannot open %s", path);
    return fd;
}

static bool agree_on_version(struct vp_xen *xen, struct vp_err *err)
{
    struct vp_xen_domain_info info;
    for (uint32_t version = VP_XEN_NEWEST_DOMCTL; version >= VP_XEN_OLDEST_DOMCTL; version--) {
        xen->domctl_version = version;
        if (vp_xen_get_domain(xen, 0, &info))
            return true;
        if (errno != EACCES)
            return vp_fail_errno(err,
                                 errno == ENOTTY
                                     ? "use a virtprof that is as wide as dom0's kernel"
                                     : VP_REMEDY("run as root, and let Xen's security policy allow it",
                                                 "let Xen's security policy allow it"),
                                 "cannot ask Xen about its domains");
    }
    return vp_fail(err, VP_E_UNSUPPORTED, "use Xen 4.11 to 4.22, or run virtprof-agent in the domain",
                   "this Xen has a control interface that virtprof does not know");
}

bool vp_xen_open(struct vp_xen *xen, struct vp_err *err)
{
    *xen = (struct vp_xen){.fd = -1};
    if (!vp_xen_need_dom0("run virtprof in the dom0 of the domain's host", err))
        return false;
    VP_CLOSED int buffers = -1;
    if ((xen->fd = open_device(VP_XEN_DEVICE, err)) < 0 || (buffers = open_device(BUFFER_DEVICE, err)) < 0)
        return false;
    void *page = mmap(NULL, sizeof *xen->page, PROT_READ | PROT_WRITE, MAP_SHARED, buffers, 0);
    if (page == MAP_FAILED)
        return vp_fail_errno(err, NULL, "cannot map " BUFFER_DEVICE);
    xen->page = page;
    xen->page->take.entry.result = xen->page->give_back.entry.result = VP_XEN_NOT_DONE;
    return agree_on_version(xen, err);
}

void vp_xen_close(struct vp_xen *xen)
{
    if (xen->page)
        munmap(xen->page, sizeof *xen->page);
    xen->page = NULL;
    vp_fd_drop(&xen->fd);
}
