/* exports.h: some symbols of a file, data too, by name; and its segments. It is how a runtime is recognised.
 * They pass as bytes, since the file may have been parsed in another process. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/intern.h"
#include "object/elf.h"

struct vp_export {
    uint64_t address, size; /* as linked; for a thread's variable, the offset in its block */
};

/* All zero is empty. */
struct vp_exports {
    VP_VEC(struct vp_elf_segment) segments;
    struct vp_intern names;
    VP_VEC(struct vp_export) symbols; /* by the number of the name */
};

/* Takes the symbols that start with one of the prefixes, which have spaces between them. The full symbol
 * table is searched only `also_local`, or if there is no dynamic one. `elf` may be NULL. */
void vp_exports_encode(struct vp_buffer *out, const struct vp_elf *elf, const char *prefixes,
                       bool also_local);
void vp_exports_decode(struct vp_exports *exports, struct vp_cursor in);
void vp_exports_free(struct vp_exports *exports);

/* NULL if there is none. */
const struct vp_export *vp_exports_find(const struct vp_exports *exports, const char *name);
