/* frames.h: steps over frames in the code cache. A caller's frame is whole, and is left by its size or its
 * frame pointer. An interrupted one may be half made: the CPU's table proposes where its return address is,
 * and a proposal counts only if the frames beyond it bear it out. */
#pragma once

#include "runtime/jvm/hotspot.h"

#define VP_JVM_WORD ((uint64_t)8)

enum { VP_JVM_MAX_INTERPRETED_FRAME = 1 << 20, VP_JVM_MAX_STUB_FRAME = 1 << 13, VP_JVM_ALIGNMENT = 16 };

/* In words under an interpreted frame's frame pointer. */
enum { VP_JVM_SENDER_SP_SLOT = 1, VP_JVM_LAST_SP_SLOT, VP_JVM_METHOD_SLOT };

/* A pc of 0 stands for one that was not found. */
struct vp_jvm_frame {
    uint64_t pc, sp, fp;
};

struct vp_jvm_walk {
    struct vp_jvm_process *jvm;
    struct vp_runtime_sample *sample;
    bool ran_out; /* a slot was not in the copy of the stack */
};

struct vp_jvm_instruction {
    enum vp_jvm_flow { VP_JVM_PLAIN, VP_JVM_BRANCH, VP_JVM_JUMP, VP_JVM_STOP } flow;
    uint64_t next, target;
};

/* An interrupted frame of the interpreter. */
struct vp_jvm_interpreted {
    struct vp_jvm_frame caller;
    uint64_t method; /* 0 between two */
    bool is_whole;   /* it has all its slots */
};

struct vp_jvm_cpu {
    /* In words under the frame pointer: of an interpreted frame after JDK 8, and of the call stub, through
     * which the JVM calls Java. */
    unsigned bytecode_slot, call_wrapper_slot;
    unsigned bytecode_register;
    uint64_t overlap; /* how far an interpreted frame may lie above its caller's stack pointer */

    /* Where the method's entry with that code has set the frame pointer, as an offset; 0 if it does not. */
    size_t (*frame_set_at)(const uint8_t *code, size_t size);
    struct vp_jvm_instruction (*instruction_at)(struct vp_memory *memory, uint64_t address);
    /* The target is 0 if the code does not show it. */
    bool (*follows_call)(struct vp_jvm_walk *walk, uint64_t pc, uint64_t *target);
    bool (*loads_sp_from_thread)(struct vp_jvm_walk *walk, uint64_t pc);

    /* For a frame that waits for a call, but is neither at a point nor a whole frame of the interpreter. */
    struct vp_jvm_frame (*past_other_frame)(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                            struct vp_jvm_frame frame);
    /* For an interrupted frame outside the interpreter, and for any frame of an adapter. */
    struct vp_jvm_frame (*leave)(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                 const struct vp_registers *registers);
    struct vp_jvm_interpreted (*leave_interpreter)(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                                   struct vp_jvm_codelet codelet,
                                                   const struct vp_registers *registers);
    /* The return address, if the code has just been called; else anything. */
    uint64_t (*fresh_return_address)(struct vp_jvm_walk *walk, const struct vp_registers *registers);
};

extern const struct vp_jvm_cpu vp_jvm_x86_64, vp_jvm_arm64;

/* For the CPUs' tables. */

static inline uint64_t vp_jvm_slot(struct vp_jvm_walk *walk, uint64_t address)
{
    uint64_t value;
    if (vp_read_copied(&walk->sample->memory, address, &value, sizeof value))
        return value;
    walk->ran_out = true;
    return 0;
}

static inline bool vp_jvm_is_above(uint64_t address, uint64_t base, uint64_t most)
{
    return address % VP_JVM_WORD == 0 && address >= base && address - base <= most;
}

static inline bool vp_jvm_is_before_frame(const struct vp_jvm_codelet *codelet, uint64_t pc)
{
    return codelet->kind == VP_JVM_ENTRY && (!codelet->has_frame || pc < codelet->has_frame);
}

struct vp_jvm_frame vp_jvm_frame_of(const struct vp_jvm_walk *walk, const struct vp_registers *registers);
uint64_t vp_jvm_bytecode_slot(const struct vp_jvm_walk *walk);
/* A return address without its signature. */
uint64_t vp_jvm_bare(struct vp_jvm_walk *walk, uint64_t address);

/* The caller, if its return address is at `address`, and the frame pointer is still or again its own. */
struct vp_jvm_frame vp_jvm_returning(struct vp_jvm_walk *walk, uint64_t address, uint64_t fp);
/* The caller, if its frame pointer is saved at `address`, under its return address. */
struct vp_jvm_frame vp_jvm_linked(struct vp_jvm_walk *walk, uint64_t address);
struct vp_jvm_frame vp_jvm_past_fixed_frame(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                            uint64_t sp);
struct vp_jvm_frame vp_jvm_past_interpreted_frame(struct vp_jvm_walk *walk, uint64_t fp);
struct vp_jvm_frame vp_jvm_past_own_fp(struct vp_jvm_walk *walk, const struct vp_jvm_blob *stub,
                                       struct vp_jvm_frame frame);
/* Where the caller of a whole frame is. */
struct vp_jvm_frame vp_jvm_usual_caller(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                                        struct vp_jvm_frame frame);
/* All zero unless the frame pointer is that of the method that the interpreter runs. */
struct vp_jvm_interpreted vp_jvm_leave_if_whole(struct vp_jvm_walk *walk,
                                                const struct vp_jvm_codelet *codelet,
                                                struct vp_jvm_frame frame);

bool vp_jvm_has_call_stub_frame(struct vp_jvm_walk *walk, struct vp_jvm_frame frame);
/* Is it in one of the stubs at an nmethod's end, through which that makes some of its calls? */
bool vp_jvm_is_in_call_stub(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob,
                            const struct vp_registers *registers);
/* Does it call that blob directly? */
bool vp_jvm_calls(struct vp_jvm_walk *walk, struct vp_jvm_frame caller, const struct vp_jvm_blob *callee);
bool vp_jvm_is_native_caller(struct vp_jvm_walk *walk, struct vp_jvm_frame frame);
bool vp_jvm_is_borne_out(struct vp_jvm_walk *walk, struct vp_jvm_frame frame);
/* Of those that are borne out: the first that calls the blob directly, or else the only one. */
struct vp_jvm_frame vp_jvm_choose(struct vp_jvm_walk *walk, const struct vp_jvm_blob *blob, uint64_t sp,
                                  const struct vp_jvm_frame *callers, size_t count);

#define VP_JVM_CHOOSE(walk, blob, sp, ...)                                                                   \
    vp_jvm_choose(walk, blob, sp, (struct vp_jvm_frame[]){__VA_ARGS__},                                      \
                  VP_COUNT(((struct vp_jvm_frame[]){__VA_ARGS__})))
