/* hotspot.h: what the parts of the reader of HotSpot share.
 *
 * All code that HotSpot generates lies in blobs, in the heaps of its code cache. A compiled method's blob is
 * an nmethod. Its points (PcDesc) say which methods, inlined in one another, are at a call or a safepoint.
 * The interpreter is one blob, made of codelets. The other blobs hold stubs. */
#pragma once

#include "base/cursor.h"
#include "runtime/jvm/layout.h"
#include "runtime/sample.h"

#define VP_JVM_STUB_LIST "_ZN12StubCodeDesc5_listE"

enum { VP_JVM_MAX_HEAPS = 8 };

/* Sets the kinds of entries in vp_functions apart. */
enum vp_jvm_key {
    VP_JVM_KEY_METHOD = 1,
    VP_JVM_KEY_POINTS,
    VP_JVM_KEY_SCOPE,
    VP_JVM_KEY_STUB,
    VP_JVM_KEY_TURNOVER
};

/* When something was last found at its address, and from when on it is sure to have been there. */
struct vp_jvm_tenure {
    uint64_t seen, since;
};

struct vp_jvm_blob {
    uint64_t start, end, identity;
    struct vp_jvm_tenure tenure;
    enum vp_jvm_blob_kind {
        VP_JVM_STUB,
        VP_JVM_ADAPTER,     /* between the conventions of interpreted and compiled code */
        VP_JVM_DEOPTIMIZER, /* replaces a compiled frame with interpreted ones */
        VP_JVM_THROWER,     /* takes an exception to its handler */
        VP_JVM_UPCALL,      /* foreign code calls Java through it */
        VP_JVM_CODELETS,
        VP_JVM_COMPILED,
        VP_JVM_WRAPPER, /* an nmethod for a native method; it has no points to rely on */
    } kind;
    uint32_t frame_bytes; /* with the return address; 0 if it has no fixed frame */
    uint64_t name, code, frame_complete;

    /* Of an nmethod: */
    uint64_t method, stubs, deopt_handlers[2], points, points_end, scopes, metadata;
    uint32_t original_pc; /* where a deoptimized frame keeps it */
};

struct vp_jvm_known_blob {
    uint64_t start;
    struct vp_jvm_blob *blob;
};

struct vp_jvm_codelet {
    uint64_t start, end;
    enum vp_jvm_codelet_kind { VP_JVM_BYTECODE, VP_JVM_CALL, VP_JVM_ENTRY } kind;
    uint64_t has_frame; /* of an entry: from where on the frame pointer is its own; else 0 */
};

/* One process's. */
struct vp_jvm_process {
    const struct vp_binary *binary;
    uint64_t bias;
    const struct vp_arch *arch;
    const struct vp_jvm_cpu *cpu;
    enum vp_stack_end status; /* VP_END_COMPLETE once the rest is known */
    unsigned attempts, patience;

    struct vp_jvm_layout layout;
    bool avoids_zeros; /* in compressed integers */
    uint64_t call_stub_return;
    struct vp_jvm_heap {
        uint64_t start, end, map;
        unsigned shift;
    } heaps[VP_JVM_MAX_HEAPS];
    size_t heap_count;
    VP_VEC(struct vp_jvm_known_blob) blobs; /* those that were met, by address */
    VP_VEC(struct vp_jvm_codelet) codelets;
};

/* A field of a live object, or a variable if `object` is 0. It is 0 if it cannot be read. */
static inline uint64_t vp_jvm_read(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                                   uint64_t object, enum vp_jvm_fact field)
{
    return vp_live_number(memory, object + jvm->layout.value[field], jvm->layout.width[field]);
}

/* The same from a copy of the object. */
static inline uint64_t vp_jvm_field(const struct vp_jvm_process *jvm, struct vp_cursor object,
                                    enum vp_jvm_fact field)
{
    return vp_cursor_at(object, jvm->layout.value[field], jvm->layout.width[field]);
}

/* For what is found where `previous` was. If that was in use of late, a sample from before this read may have
 * been of either. */
static inline uint64_t vp_jvm_sure_since(struct vp_jvm_tenure previous,
                                         const struct vp_runtime_sample *sample)
{
    const uint64_t recent = 1000000000;
    return previous.seen + recent > sample->time ? sample->now : 0;
}

/* Has it been found since the sample? Another look would then prove no more. */
static inline bool vp_jvm_is_fresh(struct vp_jvm_tenure tenure, const struct vp_runtime_sample *sample)
{
    return sample->time > 0 && tenure.seen >= sample->time;
}

/* code_cache.c */

/* False until the JVM has made them. */
bool vp_jvm_read_heaps(struct vp_jvm_process *jvm, struct vp_memory *memory);
/* NULL outside the code cache. */
const struct vp_jvm_heap *vp_jvm_heap_at(const struct vp_jvm_process *jvm, uint64_t address);
bool vp_jvm_blob_at(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample, uint64_t address,
                    struct vp_jvm_blob *out);
void vp_jvm_forget_blobs(struct vp_jvm_process *jvm);
/* Was it there during all reads so far? */
bool vp_jvm_blob_remains(const struct vp_jvm_process *jvm, struct vp_memory *memory,
                         const struct vp_jvm_blob *blob);

/* methods.c */

struct vp_jvm_method {
    const struct vp_function *function;
    uint64_t identity, code, code_size;
    struct vp_jvm_tenure tenure;
};

/* NULL if no method is at that address. */
const struct vp_jvm_method *vp_jvm_method_at(const struct vp_jvm_process *jvm,
                                             struct vp_runtime_sample *sample, uint64_t address);
/* An integer in HotSpot's UNSIGNED5 format. */
uint32_t vp_jvm_unpack(const struct vp_jvm_process *jvm, struct vp_cursor *in);

/* scopes.c */

/* The address of the first point from `pc` on; 0 if there is none. */
uint64_t vp_jvm_point_from(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                           const struct vp_jvm_blob *nmethod, uint64_t pc);
/* Adds the methods at that point, or the nmethod's own if `pc` is 0.
 */
void vp_jvm_add_compiled(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample, size_t native,
                         const struct vp_jvm_blob *nmethod, uint64_t pc);

/* stubs.c */

/* NULL if the address is in none. */
const struct vp_jvm_codelet *vp_jvm_codelet_at(struct vp_jvm_process *jvm, struct vp_memory *memory,
                                               uint64_t address);
void vp_jvm_name_stub(const struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                      struct vp_native_frame *native, const struct vp_jvm_blob *blob);

/* frames.c */

/* What a frame in the code cache is running. */
struct vp_jvm_activity {
    enum vp_jvm_activity_kind { VP_JVM_GONE, VP_JVM_IN_STUB, VP_JVM_IN_NMETHOD, VP_JVM_INTERPRETING } kind;
    struct vp_jvm_blob blob;
    uint64_t pc; /* in an nmethod, as vp_jvm_add_compiled takes it */
    const struct vp_jvm_method *method;
    uint64_t bytecode; /* its offset in that method */
};

enum vp_stack_end vp_jvm_leave_frame(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                                     const struct vp_registers *frame, bool interrupted,
                                     struct vp_registers *caller);
void vp_jvm_find_activity(struct vp_jvm_process *jvm, struct vp_runtime_sample *sample,
                          const struct vp_registers *frame, bool interrupted, struct vp_jvm_activity *out);
