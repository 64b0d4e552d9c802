#include "base/memory.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void (*vp_before_out_of_memory)(void);

void vp_out_of_memory(void)
{
    if (vp_before_out_of_memory)
        vp_before_out_of_memory();
    fputs("virtprof: out of memory\n  free some memory, or raise the limit (ulimit -v)\n", stderr);
    _exit(1);
}

void *vp_allocated(void *memory)
{
    if (!memory)
        vp_out_of_memory();
    return memory;
}

/* Within a library's call before which errno was cleared. At any other time, errno is an old one. */
static _Thread_local bool watching;

void vp_end_if_out_of_memory(void)
{
    watching = false;
    if (errno == ENOMEM)
        vp_out_of_memory();
}

static void on_crash(int number, siginfo_t *details, void *context)
{
    (void)context;
    bool is_own = details->si_code > 0 || details->si_pid == getpid();
    if (watching && is_own)
        vp_end_if_out_of_memory();
    raise(number); /* it is delivered, with its default action, when this returns */
}

void vp_catch_unchecked_allocations(void)
{
    static const int numbers[] = {SIGSEGV, SIGABRT};
    static _Thread_local bool handled;
    struct sigaction before;
    for (size_t i = 0; i < VP_COUNT(numbers) && !handled; i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(
                numbers[i],
                &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = (int)(SA_RESETHAND | SA_SIGINFO)},
                NULL);
    handled = watching = true;
    errno = 0;
}

void *vp_alloc(size_t count, size_t size)
{
    return vp_allocated(calloc(count ? count : 1, size ? size : 1));
}

void *vp_realloc(void *old, size_t count, size_t size)
{
    return vp_allocated(reallocarray(old, count ? count : 1, size ? size : 1));
}

char *vp_strdup(const char *text)
{
    return vp_allocated(strdup(text));
}

char *vp_vformat(const char *format, va_list args)
{
    char *text;
    return vp_allocated(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *vp_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = vp_vformat(format, args);
    va_end(args);
    return text;
}

void *vp_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    size_t doubled = *capacity < 8 ? 8 : *capacity * 2;
    *capacity = VP_MAX(doubled, needed);
    return vp_use_densely(vp_realloc(items, *capacity, size), *capacity * size);
}

void *vp_use_densely(void *block, size_t size)
{
    if (size < 4 * VP_MIB)
        return block;
    /* All of the block's mapping: one that is split could no longer grow in place. */
    size_t before = (uintptr_t)block % (size_t)getpagesize();
    madvise((char *)block - before, before + malloc_usable_size(block), MADV_HUGEPAGE);
    return block;
}

int vp_compare_leading_key(const void *left, const void *right)
{
    return VP_COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}
