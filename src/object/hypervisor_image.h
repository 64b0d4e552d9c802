/* hypervisor_image.h: names in a hypervisor, which runs at its link-time addresses. All zero names nothing.
 */
#pragma once

#include "object/symbols.h"
#include "stream/event.h"

struct vp_hypervisor_image {
    struct vp_image image;
    struct vp_symbols symbols;
    uint64_t start, size; /* the addresses that it keeps for itself */
};

struct vp_frame vp_hypervisor_frame(const struct vp_hypervisor_image *image, uint64_t address,
                                    uint32_t machine);
void vp_hypervisor_image_free(struct vp_hypervisor_image *image);

/* These carry an image through a stream of events. Loading replaces what was known. */
void vp_hypervisor_image_emit(const struct vp_hypervisor_image *image, bool works_for_any,
                              const struct vp_sink *sink);
void vp_hypervisor_image_load(struct vp_hypervisor_image *image, const struct vp_event *event);
