/* layout.h: where a build of V8 keeps things. Offsets are in bytes, from an object's start. Only builds with
 * 64-bit pointers that are not compressed are known, which is how Node is built. */
#pragma once

#include "runtime/v8/cpu.h"

/* What the v8dbg_ symbols do not tell, or not in every version. */
struct vp_v8_release {
    uint8_t major, minor;
    uint8_t code_data, code_positions, code_flags, code_size;
    uint8_t code_start; /* 0 if a Code object has its instructions in itself */
    uint8_t regexp_kind;
    uint8_t bytecode_positions;
    uint8_t deopt_literals, deopt_function; /* indices in a code's deoptimization data */
    uint8_t page_flags;
    uint8_t builtin_entry; /* the size of one in the embedded data's table */
    enum { VP_V8_PLAIN_POSITIONS, VP_V8_FLAGGED_POSITIONS, VP_V8_NONE_IN_MAGLEV } positions;
};

struct vp_v8_layout {
    const struct vp_arch *arch;
    const struct vp_v8_cpu *cpu;
    struct vp_v8_release release;
    struct {
        uint16_t map, shared, scope, script, debug_info, bytecode, interpreter_data;
        uint16_t code, positions;
        uint16_t instructions; /* the type of the object that holds machine code */
    } type;
    uint16_t baseline_kind, wasm_frame;
    uint16_t instructions_header, bytecode_header;
    uint16_t function_shared, shared_scope, shared_script, scope_locals;
    uint8_t bytecode_sizes[3][256]; /* by the operands' width and the opcode; 0 if not known */
};

/* The same in all versions. */
enum {
    VP_V8_WORD = 8,
    VP_V8_ARRAY_LENGTH = 8,
    VP_V8_ARRAY_DATA = 16,
    VP_V8_FRAME_MARKER = -8, /* these four are from the frame pointer */
    VP_V8_FRAME_FUNCTION = -16,
    VP_V8_FRAME_BYTECODE = -32,
    VP_V8_FRAME_OFFSET = -40,
};

bool vp_v8_read_layout(struct vp_v8_layout *layout, const struct vp_binary *binary,
                       char version[static VP_VERSION_TEXT]);
