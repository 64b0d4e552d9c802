/* layout.h: where PHP keeps things. */
#pragma once

#include <stdint.h>

/* These are the same in all versions, which scripts/php-layouts checks. */
enum {
    VP_PHP_FRAME_INSTRUCTION = 0,
    VP_PHP_FRAME_FUNCTION = 24,
    VP_PHP_FRAME_FLAGS = 40,
    VP_PHP_FRAME_PREVIOUS = 48,
    VP_PHP_FRAME_SIZE = 56, /* as far as it is read */
    VP_PHP_FUNCTION_TYPE = 0,
    VP_PHP_FUNCTION_FLAGS = 4,
    VP_PHP_FUNCTION_NAME = 8,
    VP_PHP_FUNCTION_CLASS = 16,
    VP_PHP_FUNCTION_COMMON = 24, /* what is read of an internal function */
    VP_PHP_CLASS_NAME = 8,
    VP_PHP_STRING_TYPE = 4,
    VP_PHP_STRING_HASH = 8,
    VP_PHP_STRING_LENGTH = 16,
    VP_PHP_STRING_BYTES = 24,
    VP_PHP_INSTRUCTION_LINE = 24,
    VP_PHP_INSTRUCTION_SIZE = 32,
};
enum { VP_PHP_IS_STRING = 6 };
enum { VP_PHP_INTERNAL = 1, VP_PHP_USER = 2, VP_PHP_EVAL = 4 };  /* types of functions */
enum { VP_PHP_IMMUTABLE = 1 << 7, VP_PHP_TRAMPOLINE = 1 << 18 }; /* their flags */
enum { VP_PHP_CALLED_FROM_C = 1 << 17 };                         /* a frame's flag */

struct vp_php_layout {
    unsigned version;                                                      /* 802 for 8.2 */
    uint16_t current_frame, bailout;                                       /* in executor_globals */
    uint16_t instructions, instruction_count, file, first_line, last_line; /* in a script's function */
    uint32_t closure_flag;
};

/* The same on x86-64 and arm64. Ends with a `version` of 0. */
extern const struct vp_php_layout vp_php_layouts[];
