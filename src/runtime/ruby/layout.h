/* layout.h: where Ruby keeps things. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These are the same in all versions. Each is an offset in what its name starts with. "Code" is an
 * instruction sequence, and "method" a method entry. scripts/ruby-layouts reads and checks them. */
enum {
    VP_RUBY_RACTORS = 8, /* these two are in the virtual machine */
    VP_RUBY_MAIN_THREAD = 40,
    VP_RUBY_LINK_NEXT = 0, /* a thread starts with its link */
    VP_RUBY_LINK_PREVIOUS = 8,
    VP_RUBY_CONTEXT_STACK = 0,
    VP_RUBY_CONTEXT_STACK_SIZE = 8,
    VP_RUBY_CONTEXT_FRAME = 16,
    VP_RUBY_CONTEXT_TAG = 24,
    VP_RUBY_FRAME_INSTRUCTION = 0,
    VP_RUBY_FRAME_CODE = 16,
    VP_RUBY_FRAME_ENVIRONMENT = 32,
    VP_RUBY_CODE_BODY = 16,
    VP_RUBY_BODY_LENGTH = 4,
    VP_RUBY_BODY_INSTRUCTIONS = 8,
    VP_RUBY_BODY_PATH = 64,
    VP_RUBY_BODY_METHOD_LABEL = 72,
    VP_RUBY_BODY_LABEL = 80,
    VP_RUBY_BODY_FIRST_LINE = 88,
    VP_RUBY_LINE_SIZE = 12,
    VP_RUBY_METHOD_DEFINITION = 16,
    VP_RUBY_METHOD_NAME = 24,
    VP_RUBY_METHOD_OWNER = 32,
    VP_RUBY_METHOD_SIZE = 40,
    VP_RUBY_DEFINITION_BODY = 8,
};

/* An object's first word. */
enum {
    VP_RUBY_TYPE_MASK = 0x1f,
    VP_RUBY_CLASS = 2,
    VP_RUBY_MODULE = 3,
    VP_RUBY_STRING = 5,
    VP_RUBY_ARRAY = 7,
    VP_RUBY_EMBEDDING = 0x2000, /* set if an array has its items within it, and if a string has not */
    VP_RUBY_KIND_MASK = 0xf01f, /* of internal objects */
    VP_RUBY_SPECIAL_VARIABLES = 0x201a,
    VP_RUBY_METHOD = 0x601a,
    VP_RUBY_CODE = 0x701a,
};

/* What a version lacks is 0. */
struct vp_ruby_layout {
    unsigned version; /* 301 for 3.1 */
    bool short_length_in_flags, first_line_is_tagged;
    uint16_t array_length_mask, singleton_flag;
    uint16_t thread_context, frame_size;
    uint16_t body_lines, body_method;
    /* A class's name, and the object of a singleton class, are hidden instance variables before 3.3. */
    uint16_t class_table;             /* 3.1: in the class's extension */
    uint16_t class_variables, shapes; /* 3.2: in the class, and in the virtual machine */
    uint16_t class_path, class_attached;
};

/* As on x86-64; elsewhere, the machine's two mutexes may move its `shapes`. Ends with a `version` of 0. */
extern const struct vp_ruby_layout vp_ruby_layouts[];
