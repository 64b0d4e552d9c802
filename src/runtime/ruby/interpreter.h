/* interpreter.h: what the files of the Ruby reader share. */
#pragma once

#include "runtime/ruby/cpu.h"
#include "runtime/ruby/layout.h"
#include "runtime/runtime.h"

enum { VP_RUBY_MAX_FRAMES = 450, VP_RUBY_MAX_CANDIDATES = 16 };

struct vp_ruby_interpreter {
    struct vp_ruby_layout layout;
    const struct vp_ruby_cpu *cpu;
    uint64_t machine; /* where the pointer to the virtual machine is */
    struct vp_ruby_code code;
    /* The table of symbols is not exported. These look like it in the file, and memory tells which it is. */
    uint64_t candidates[VP_RUBY_MAX_CANDIDATES], symbols;
};

/* objects.c: all of it reads live memory. */

void vp_ruby_find_candidates(struct vp_ruby_interpreter *ruby, const struct vp_binary *binary);
bool vp_ruby_string(const struct vp_ruby_layout *layout, struct vp_memory *memory, uint64_t string,
                    char out[static VP_MAX_NAME]);
/* 0 if there is no such item, or no array. */
uint64_t vp_ruby_item(const struct vp_ruby_layout *layout, struct vp_memory *memory, uint64_t array,
                      uint64_t index);
bool vp_ruby_symbol(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t id,
                    char out[static VP_MAX_NAME]);
/* "Class#" or "Class.", for a method of that class. It is empty if the class has no name that can be told. */
void vp_ruby_owner(struct vp_ruby_interpreter *ruby, struct vp_memory *memory, uint64_t class,
                   char out[static VP_MAX_NAME + 1]);

/* function.c */

/* An environment's pointer leads to its flags. Below those are the enclosing one, and the method. */
enum { VP_RUBY_ENVIRONMENT_PARENT = -8, VP_RUBY_ENVIRONMENT_METHOD = -16, VP_RUBY_ENVIRONMENT_SIZE = 24 };

struct vp_ruby_frame {
    enum { VP_RUBY_UNSEEN, VP_RUBY_IN_C, VP_RUBY_IN_SCRIPT } kind;
    uint32_t line;
    const struct vp_function *function; /* NULL if it cannot be named */
    uint64_t c_function;
};

/* Copies what vp_ruby_read_frame needs, but for the control frame itself. */
void vp_ruby_capture_frame(struct vp_builder *b, struct vp_operand frame);
/* False if that was not copied. */
bool vp_ruby_read_frame(struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                        const uint8_t *bytes, struct vp_ruby_frame *out);

/* place.c */

struct vp_ruby_stack {
    uint64_t context, top; /* the addresses of the execution context, and of its innermost control frame */
    size_t tagged;         /* the native frame that has the context's innermost tag */
    size_t count;
    struct vp_ruby_frame frames[VP_RUBY_MAX_FRAMES]; /* leaf first */
};

bool vp_ruby_is_evaluator(const struct vp_native_frame *native);
/* Adds the functions among the native frames. */
void vp_ruby_place(const struct vp_ruby_interpreter *ruby, struct vp_runtime_sample *sample,
                   const struct vp_ruby_stack *stack);
