/* builtins.h: the code that is embedded in V8's file. To keep calls short, V8 may copy it or map it again
 * beside the code that it generates: once for each thread that runs JavaScript. */
#pragma once

#include "runtime/v8/layout.h"

struct vp_v8_builtin {
    uint64_t offset, size;
    const char *name;
    bool dispatches; /* it is a part of the interpreter, or it only passes a call on */
    bool interprets; /* its frame is that of an interpreted function */
    bool is_entry;   /* C calls it */
};

/* All zero is empty. */
struct vp_v8_builtins {
    uint64_t start, size; /* as linked */
    VP_VEC(struct vp_v8_builtin) all;
    struct vp_map pages; /* from a hash of a page's first bytes, to its number plus one */
    struct vp_arena names;
};

bool vp_v8_read_builtins(struct vp_v8_builtins *builtins, const struct vp_v8_layout *layout,
                         const struct vp_binary *binary);
void vp_v8_free_builtins(struct vp_v8_builtins *builtins);
/* NULL if there is none at that offset. */
const struct vp_v8_builtin *vp_v8_builtin_at(const struct vp_v8_builtins *builtins, uint64_t offset);
/* The address's offset in a copy of the builtins; UINT64_MAX if it is in none. `mapped` says that the address
 * is in a mapping of V8's file. */
uint64_t vp_v8_offset_in_copy(const struct vp_v8_builtins *builtins, struct vp_memory *memory,
                              uint64_t address, bool mapped);
