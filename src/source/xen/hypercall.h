/* hypercall.h: talks to Xen through the kernel's privcmd driver. Xen's own libraries are not used: they
 * change with each release, and the few calls that we make do not. */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "source/xen/abi.h"

#define VP_XEN_DEVICE "/dev/xen/privcmd"

struct vp_xen {
    int fd;
    uint32_t domctl_version;
    /* Xen cannot take a page fault on our behalf, so all that it reads or writes must be in here. */
    struct vp_xen_page *page;
};

enum { VP_XEN_BATCH = 16 };

struct vp_xen_call {
    struct vp_xen_multicall entry;
    struct vp_xen_domctl domctl;
};

struct vp_xen_page {
    struct vp_xen_call take, give_back; /* what a guard must know the outcome of */
    struct vp_xen_multicall entries[VP_XEN_BATCH];
    struct vp_xen_domctl domctls[VP_XEN_BATCH];
    _Alignas(8) uint8_t data[8192];
};

/* Is this Xen's control domain? It takes no privilege to tell. */
bool vp_xen_is_dom0(void);
/* The same, with the reason if it is not. */
bool vp_xen_need_dom0(const char *remedy, struct vp_err *err) VP_MUST_USE;

/* The page is shared with the children that are forked before a guard starts (guard.h). */
bool vp_xen_open(struct vp_xen *xen, struct vp_err *err) VP_MUST_USE;
/* Also after a failed open. */
void vp_xen_close(struct vp_xen *xen);

/* These leave the cause of a failure in errno. */
bool vp_xen_call(const struct vp_xen *xen, unsigned op, uintptr_t first, uintptr_t second);
/* Xen itself notes the outcome of these two in the page, so it is known even if we die in mid-call. */
enum { VP_XEN_DONE, VP_XEN_NOT_DONE };
void vp_xen_prepare(struct vp_xen_call *call, unsigned op, uintptr_t first, uintptr_t second);
bool vp_xen_perform(const struct vp_xen *xen, struct vp_xen_call *call);
bool vp_xen_domctl(const struct vp_xen *xen, struct vp_xen_domctl *domctl);
bool vp_xen_get_domain(const struct vp_xen *xen, uint16_t id, struct vp_xen_domain_info *out);
/* One that cannot be read is given as offline. */
void vp_xen_get_vcpus(const struct vp_xen *xen, uint16_t id, uint32_t count, struct vp_xen_vcpu_info *out);

static inline bool vp_xen_owes(const struct vp_xen *xen)
{
    return xen->page->take.entry.result == VP_XEN_DONE &&
           xen->page->give_back.entry.result == VP_XEN_NOT_DONE;
}

static inline bool vp_xen_is_alive(const struct vp_xen_domain_info *info)
{
    return !(info->flags & (VP_XEN_DYING | VP_XEN_SHUT_DOWN));
}
