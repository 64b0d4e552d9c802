/* error.h: a failure with its cause and its remedy.
 * The caller owns the value, so failing needs no memory. Code branches on `kind`; only the command
 * layer prints. */
#pragma once

#include <stdbool.h>

#define VP_MUST_USE __attribute__((warn_unused_result))
#define VP_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The command layer's way to show the user one line, for the layers below it. */
typedef void vp_say_function(const char *format, ...) VP_PRINTF(1);

enum vp_err_kind {
    VP_E_NONE,
    VP_E_USAGE,       /* the user asked for something malformed */
    VP_E_DENIED,      /* a privilege is missing */
    VP_E_GONE,        /* the process, guest or file is not there (any more) */
    VP_E_CORRUPT,     /* the input is not what it should be */
    VP_E_UNSUPPORTED, /* this kernel, CPU or hypervisor cannot do it */
    VP_E_SYSTEM,
};

struct vp_err {
    enum vp_err_kind kind;
    char cause[512];  /* what failed, on which object, and why */
    char remedy[320]; /* the user's next step; empty if we know none */
};

void vp_err_set(struct vp_err *err, enum vp_err_kind kind, const char *remedy, const char *format, ...)
    VP_PRINTF(4);
/* Appends ": " and the text of errno, and takes the kind from errno. */
void vp_err_set_errno(struct vp_err *err, const char *remedy, const char *format, ...) VP_PRINTF(3);

/* These fill *err and are false, so that a failure is one statement. */
#define vp_fail(...) (vp_err_set(__VA_ARGS__), false)
#define vp_fail_errno(...) (vp_err_set_errno(__VA_ARGS__), false)
/* The same for a function that returns a pointer. */
#define vp_fail_null(...) (vp_err_set(__VA_ARGS__), NULL)
#define vp_fail_errno_null(...) (vp_err_set_errno(__VA_ARGS__), NULL)
