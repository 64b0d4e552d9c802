#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void vp_err_set(struct vp_err *err, enum vp_err_kind kind, const char *remedy, const char *format, ...)
{
    /* Built apart, so that the arguments may point into *err. */
    struct vp_err built = {.kind = kind};
    va_list args;
    va_start(args, format);
    vsnprintf(built.cause, sizeof built.cause, format, args);
    va_end(args);
    snprintf(built.remedy, sizeof built.remedy, "%s", remedy ? remedy : "");
    *err = built;
}

static enum vp_err_kind kind_of_errno(int number)
{
    switch (number) {
    case EACCES:
    case EPERM:
        return VP_E_DENIED;
    case ENOENT:
    case ESRCH:
    case EPIPE:
    case ECONNRESET:
        return VP_E_GONE;
    default:
        return VP_E_SYSTEM;
    }
}

void vp_err_set_errno(struct vp_err *err, const char *remedy, const char *format, ...)
{
    int number = errno;
    char what[sizeof err->cause];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    vp_err_set(err, kind_of_errno(number), remedy, "%s: %s", what,
               number == ELOOP ? "a link on the way is not trusted, or loops" : strerror(number));
}
