/* layout.h: where CPython keeps things. */
#pragma once

#include <stdint.h>

/* Each is an offset in the structure that its name starts with; the first two are in _PyRuntime. One that a
 * version lacks is 0. */
struct vp_python_offsets {
    uint16_t interpreters, holder; /* the thread that took the GIL last */
    uint16_t interpreter_next, interpreter_threads, interpreter_holder;
    uint16_t thread_next, thread_id;
    uint16_t thread_frame; /* in 3.11 and 3.12 it leads to a cframe, which is on the native stack */
    uint16_t cframe_frame, cframe_previous;
    uint16_t frame_previous, frame_code, frame_instruction;
    uint16_t frame_entry; /* in 3.11 a flag of a native call's first frame; later, the frame's owner */
    uint16_t frame_globals;
    uint16_t frame_copy, code_copies; /* without a GIL, each thread runs its own copy of the instructions */
    uint16_t code_file, code_name, code_lines, code_first_line, code_instructions;
    uint16_t function_code, function_closure, function_name;
    uint16_t object_type, type_flags, type_dict, dict_keys;
    uint16_t bytes_size, bytes_data;
    uint16_t text_length, text_state, text_ascii;
};

struct vp_python_layout {
    unsigned minor;
    /* From 3.13 these are not the offsets, but where _Py_DebugOffsets has them. */
    struct vp_python_offsets at;
    uint16_t text_extra; /* how much later the characters start if they are not ASCII */
};

/* The same on x86-64 and arm64. Ends with a `minor` of 0. */
extern const struct vp_python_layout vp_python_layouts[];
