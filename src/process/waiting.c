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

static struct vp_system_call find_call(enum vp_abi abi, uint64_t number)
{
    static const struct vp_system_call *const calls[VP_ABI_COUNT] = {
        [VP_ABI_X86_64] = vp_calls_x86_64, [VP_ABI_I386] = vp_calls_i386, [VP_ABI_ARM64] = vp_calls_arm64};
    for (const struct vp_system_call *call = calls[abi]; call && (call->subject || call->survives_stop);
         call++)
        if (call->number == number)
            return *call;
    return (struct vp_system_call){0};
}

enum vp_call_subject vp_call_subject(enum vp_abi abi, uint64_t number)
{
    return find_call(abi, number).subject;
}

bool vp_call_survives_stop(enum vp_abi abi, uint64_t number)
{
    return find_call(abi, number).survives_stop;
}
