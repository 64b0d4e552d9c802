/* layout.h: HotSpot's structures, as the tables that it keeps for debuggers describe them. The tables are
 * filled in when the library is loaded, so they are read from a process and not from the file. */
#pragma once

#include "base/stack_end.h"
#include "runtime/binary.h"
#include "runtime/memory.h"

/* An offset, the address of a variable, the size of a type or a constant. */
enum vp_jvm_fact {
    /* Every version must have these. */
    VP_JVM_HEAP_MEMORY,
    VP_JVM_HEAP_MAP,
    VP_JVM_HEAP_SHIFT,
    VP_JVM_SPACE_START,
    VP_JVM_SPACE_END,
    VP_JVM_BLOCK_BYTES,
    VP_JVM_BLOCK_USED,
    VP_JVM_BLOB_BYTES,
    VP_JVM_BLOB_NAME,
    VP_JVM_BLOB_SIZE,
    VP_JVM_BLOB_FRAME_WORDS,
    VP_JVM_BLOB_FRAME_COMPLETE,
    VP_JVM_BLOB_CODE,
    VP_JVM_NMETHOD_BYTES,
    VP_JVM_NMETHOD_ID,
    VP_JVM_NMETHOD_METHOD,
    VP_JVM_NMETHOD_STUBS,
    VP_JVM_NMETHOD_DEOPT,
    VP_JVM_NMETHOD_ORIGINAL_PC,
    VP_JVM_NMETHOD_POINTS,
    VP_JVM_NMETHOD_SCOPES,
    VP_JVM_POINT_BYTES,
    VP_JVM_POINT_PC,
    VP_JVM_POINT_SCOPE,
    VP_JVM_METHOD_BODY,
    VP_JVM_BODY_BYTES,
    VP_JVM_BODY_WORDS,
    VP_JVM_BODY_POOL,
    VP_JVM_BODY_FLAGS,
    VP_JVM_BODY_CODE_SIZE,
    VP_JVM_BODY_NAME,
    VP_JVM_HAS_LINES,
    VP_JVM_POOL_BYTES,
    VP_JVM_POOL_CLASS,
    VP_JVM_CLASS_NAME,
    VP_JVM_SYMBOL_LENGTH,
    VP_JVM_SYMBOL_TEXT,
    VP_JVM_INTERPRETER,
    VP_JVM_QUEUE_BUFFER,
    VP_JVM_QUEUE_END,
    VP_JVM_CODELET_SIZE,
    VP_JVM_CODELET_NAME,
    VP_JVM_CALL_STUB_RETURN,
    VP_JVM_MAJOR_VERSION,
    VP_JVM_REQUIRED,

    VP_JVM_ONLY_HEAP = VP_JVM_REQUIRED, /* 8 */
    VP_JVM_HEAPS,                       /* from 9 */
    VP_JVM_ARRAY_LENGTH,
    VP_JVM_ARRAY_ITEMS,
    VP_JVM_NMETHOD_HANDLE_DEOPT,
    VP_JVM_NMETHOD_DEPENDENCIES, /* up to 22 */
    VP_JVM_NMETHOD_IMMUTABLE,    /* from 23 */
    VP_JVM_NMETHOD_METADATA,     /* up to 24 */
    VP_JVM_BLOB_DATA,
    VP_JVM_BLOB_MUTABLE, /* from 25 */
    VP_JVM_BLOB_RELOCATIONS,
    VP_JVM_CLASS_SOURCE, /* up to 14 */
    VP_JVM_POOL_SOURCE,
    VP_JVM_CLASS_LOADER, /* from 9 */
    VP_JVM_CLASS_OLDER,
    VP_JVM_LOADER_NEWEST_CLASS,
    VP_JVM_LOADER_OLDER,
    VP_JVM_FACTS
};

struct vp_jvm_layout {
    uint64_t value[VP_JVM_FACTS];
    uint8_t width[VP_JVM_FACTS]; /* of a field, in bytes; 0 if the JVM does not tell the fact */
};

static inline bool vp_jvm_has(const struct vp_jvm_layout *layout, enum vp_jvm_fact fact)
{
    return layout->width[fact] > 0;
}

bool vp_jvm_exports_tables(const struct vp_binary *binary);
/* Returns VP_END_COMPLETE, VP_END_RUNTIME_UNKNOWN or VP_END_RUNTIME_UNREADABLE. */
enum vp_stack_end vp_jvm_read_layout(const struct vp_binary *binary, uint64_t bias, struct vp_memory *memory,
                                     struct vp_jvm_layout *layout);
