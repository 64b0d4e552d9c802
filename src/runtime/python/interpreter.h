/* interpreter.h: what the parts of the reader of CPython share. */
#pragma once

#include "base/cursor.h"
#include "runtime/python/cpu.h"
#include "runtime/python/layout.h"

enum { VP_PYTHON_MAX_HEADER = 256 }; /* of a frame, a code object or a str */

/* One file's, with addresses as linked; or one process's. */
struct vp_python_interpreter {
    struct vp_python_layout layout;
    const struct vp_python_cpu *cpu;
    bool free_threaded;
    uint64_t runtime, code_type, text_type, bytes_type, function_type, cell_type;
    /* The parts that are copied at a sample. */
    unsigned frame_start, frame_end, code_end;
    /* Before 3.12 a code object has no serial number, and its successor may have all the same addresses. So
     * this much of its name and its file's is copied too; otherwise 0. */
    unsigned text_end;
};

/* code.c */

/* `header` is the code object's start as it was at the sample. NULL if the object has gone since. */
const struct vp_function *vp_python_function(const struct vp_python_interpreter *python,
                                             struct vp_runtime_sample *sample, uint64_t code,
                                             const uint8_t *header, uint64_t globals);
/* A str as UTF-8, cut to fit. */
bool vp_python_text(const struct vp_python_interpreter *python, struct vp_memory *memory, uint64_t object,
                    char out[static VP_MAX_NAME]);

/* lines.c */

/* Decodes a code object's table of lines. The offsets are in bytes. */
void vp_python_lines(unsigned minor, struct vp_cursor table, uint32_t first_line, vp_line_starts *out);

/* classes.c */

/* Before 3.11 only a function knows its class, and its code does not. This gives the str with the qualified
 * name of a function that has that code and is a member of one of the module's classes; or 0. */
uint64_t vp_python_qualified_name(const struct vp_python_interpreter *python,
                                  struct vp_runtime_sample *sample, uint64_t globals, uint64_t code,
                                  uint64_t name);
