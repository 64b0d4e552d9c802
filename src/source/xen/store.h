/* store.h: what the XenStore says of domains. Each call makes a connection of its own, and waits a bounded
 * time. Without a XenStore, domains have numbers but no names. */
#pragma once

#include "disk/images.h"

struct vp_xen_listed {
    uint16_t id;
    char name[64];
};
typedef VP_VEC(struct vp_xen_listed) vp_xen_list;

/* Appends every domain but dom0, by id. */
bool vp_xen_list_domains(vp_xen_list *out, struct vp_err *err);
/* A descriptor that has bytes to read whenever a domain has been made; or -1. */
int vp_xen_watch_domains(void);
/* The terminal that leads to the domain's channel of this name, or else to its console, in raw mode; or -1.
 * Sets `name` to the domain's. */
int vp_xen_open_channel(const char *target, const char *channel, char name[static 64], struct vp_err *err);
/* Those that dom0 serves to the domain, and the process of its device model. */
void vp_xen_list_disks(uint16_t domain, struct vp_disk_source *out);
/* By its id or its name. That a domain with this id exists is not checked. */
bool vp_xen_find_domain(const char *target, struct vp_xen_listed *out, struct vp_err *err) VP_MUST_USE;
