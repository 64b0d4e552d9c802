#include "process/waiting.h"

#include <stdarg.h>
#include <stdio.h>

void vp_wait_object_set(struct vp_wait_object *object, const char *format, ...)
{
    char text[sizeof object->text - 2];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    snprintf(object->text, sizeof object->text, "[%s]", text);
}

/* A robust mutex, and one that lends its priority, has its owner in the futex. glibc's others have 2 there
 * while they are contended, and the owner two words on. musl's have EBUSY, with the top bit. */
uint32_t vp_mutex_owner(const uint32_t words[VP_MUTEX_WORDS])
{
    enum { ID_MASK = 0x3fffffff, CONTENDED = 2, MUSL_PLAIN = 16 };
    if (words[0] == CONTENDED)
        return words[2];
    return words[0] >> 31 && (words[0] & ID_MASK) != MUSL_PLAIN ? words[0] & ID_MASK : 0;
}
