/* pages.h: reads a domain's memory by the addresses in its page tables: machine addresses for PV, and its
 * own for PVH and HVM. To map a page costs a hundred times more than to read it, so mappings are kept for a
 * while. Only the pages asked for are mapped: touching others could make Xen allocate them. */
#pragma once

#include "relay/hypervisor.h"

/* A descriptor that can do nothing but read this domain's memory; or -1. */
int vp_xen_open_memory(uint16_t domain);

/* Its handle is the domain's id. */
extern const struct vp_hv_mapper vp_xen_mapper;

/* Maps all of `count` frames or nothing, for munmap to release; NULL on failure. */
uint8_t *vp_xen_map(int fd, uint16_t domain, uint64_t first, size_t count, int protection);
