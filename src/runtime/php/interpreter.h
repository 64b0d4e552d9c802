/* interpreter.h: what the files of the PHP reader share. */
#pragma once

#include "runtime/php/cpu.h"
#include "runtime/php/layout.h"
#include "runtime/runtime.h"

#define VP_PHP_EVALUATOR "execute_ex"
enum { VP_PHP_MAX_HEADER = 256 };
enum { VP_PHP_NOTED_TOP }; /* the innermost frame; 0 for a thread that runs no script */

struct vp_php_interpreter {
    struct vp_php_layout layout;
    const struct vp_php_cpu *cpu;
    struct vp_php_evaluator evaluator;
    uint64_t globals, code, code_size;
};

/* function.c */

/* The start of a zend_function, as it was at the sample. */
struct vp_php_header {
    uint64_t address;
    uint8_t bytes[VP_PHP_MAX_HEADER];
};

static inline bool vp_php_is_internal(const struct vp_php_header *header)
{
    return header->bytes[VP_PHP_FUNCTION_TYPE] == VP_PHP_INTERNAL;
}

/* Copies what the three below need. `files` are two variables, 0 at first, that last from frame to frame. */
void vp_php_capture_function(const struct vp_php_layout *layout, struct vp_builder *b,
                             struct vp_operand function, const struct vp_operand files[static 2]);
bool vp_php_read_header(const struct vp_php_layout *layout, struct vp_memory *memory, uint64_t address,
                        struct vp_php_header *out);
/* NULL if it cannot be named. */
const struct vp_function *vp_php_function(const struct vp_php_layout *layout,
                                          struct vp_runtime_sample *sample,
                                          const struct vp_php_header *header);
/* 0 if it is not known. */
uint32_t vp_php_line(const struct vp_php_layout *layout, struct vp_memory *memory,
                     const struct vp_php_header *header, uint64_t instruction);

/* compiled.c */

/* False if these are not the registers of compiled PHP. */
bool vp_php_leave_compiled(const struct vp_php_interpreter *php, struct vp_memory *memory,
                           const struct vp_registers *frame, struct vp_registers *caller);
/* The evaluator keeps its place in a register, and stores it in the frame only before a call. Returns 0
 * unless the registers are those with which it runs that frame. */
uint64_t vp_php_running_instruction(const struct vp_php_interpreter *php,
                                    const struct vp_registers *registers, uint64_t frame);
