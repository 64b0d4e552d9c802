/* unnamed.h: reads a window piece by piece, and lists the frames of generated code on the host that have no
 * name. */
#pragma once

#include "stream/sample.h"

/* The samples at one address of one image. */
struct vp_unnamed_place {
    struct vp_image image;
    uint64_t address, first, last;
    void *owner; /* NULL if a late name covers it */
};

/* Whose the samples of that process at that time are; NULL to leave them out. */
typedef void *vp_unnamed_owner(void *context, uint32_t pid, uint64_t time);

struct vp_unnamed_scan *vp_unnamed_scan_new(vp_unnamed_owner *owner_of, void *context);
void vp_unnamed_scan_free(struct vp_unnamed_scan *unnamed);

/* False if the window is damaged. */
bool vp_unnamed_scan_feed(struct vp_unnamed_scan *unnamed, const void *bytes, size_t count);
const struct vp_unnamed_place *vp_unnamed_places(const struct vp_unnamed_scan *unnamed, size_t *count);
