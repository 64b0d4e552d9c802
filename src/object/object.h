/* object.h: one executable file: its names and its unwind rules, by file offset. Tables are read on first
 * use. The same code serves the host's files and those in a guest's page cache. */
#pragma once

#include "base/bytes.h"
#include "base/stack_end.h"
#include "object/elf.h"
#include "unwind/rule.h"

struct vp_object;

/* Finds other copies of a file: the same file elsewhere, or its separate debug file. */
struct vp_file_finder {
    /* A readable descriptor for candidate number `attempt` (0, 1, ...), or -1 when there are no more.
     * The object checks the build id, if it has one. It may be NULL. */
    int (*open)(void *context, const struct vp_image *image, unsigned attempt);
    void *context;
    /* If set, it is tried first, for debug files that have no descriptor. False when there are no more.
     * The object checks the build id or, if it has none, the link's checksum. */
    bool (*view)(void *context, const struct vp_debug_link *link, unsigned attempt, struct vp_bytes *out);
};

/* Takes over the descriptor. With -1, or a file that is not ELF, the object names nothing and says why. */
struct vp_object *vp_object_from_fd(const char *path, int fd, const struct vp_file_finder *finder);
/* The same for an ELF file that starts within the descriptor's. */
struct vp_object *vp_object_from_member(const char *path, int fd, uint64_t start,
                                        const struct vp_file_finder *finder);
/* Borrows the bytes, which may have holes. What falls in a hole is reported as not in guest memory, and
 * tables are not read there again.
 * `finder` may be NULL, and must outlive the object. */
struct vp_object *vp_object_from_bytes(const char *path, struct vp_bytes bytes,
                                       const struct vp_file_finder *finder);
void vp_object_free(struct vp_object *object);

struct vp_image *vp_object_image(struct vp_object *object);
/* The headers of the object's own file; NULL if that is not ELF, or unreadable. */
const struct vp_elf *vp_object_elf(const struct vp_object *object);
/* True if something was wanted that fell in a hole: a new object, made later, may know more. */
bool vp_object_missed_bytes(const struct vp_object *object);

/* Sets the frame's image, address, symbol, symbol_offset, symbol_size, unnamed and VP_FRAME_HAS_START. They
 * live as long as the object. */
void vp_object_name(struct vp_object *object, uint64_t offset, struct vp_frame *frame);

/* What a file says about one place in its code. */
struct vp_site {
    const struct vp_rule *rule;          /* NULL: see `why_no_rule`, which is as vp_code_ops has it */
    const char *symbol;                  /* NULL: see `unnamed` */
    uint32_t symbol_offset, symbol_size; /* with no symbol they are the unwind table's, or 0 */
    uint8_t why_no_rule, unnamed;
};

enum vp_asked {
    VP_ASKED_NAME,
    VP_ASKED_RULE,         /* as well, at the start of an instruction */
    VP_ASKED_RULE_OF_CALL, /* at a return address less one */
};

/* The rule is valid until the next call. */
struct vp_site vp_object_site(struct vp_object *object, uint64_t offset, enum vp_asked asked);
bool vp_object_read(struct vp_object *object, uint64_t offset, void *out, size_t count);
