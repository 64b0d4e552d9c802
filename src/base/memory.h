/* memory.h: allocation, growable arrays and scope-bound release.
 * Allocation never returns NULL: out of memory ends the process with a message, which an append-only
 * profile survives. Bound a size that comes from untrusted input before asking for it. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/error.h"

#define VP_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VP_MAX(a, b) ((a) > (b) ? (a) : (b))
#define VP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define VP_KIB ((size_t)1024)
#define VP_MIB (VP_KIB * 1024)

#define VP_SCOPED(drop) __attribute__((cleanup(drop), unused))
#define VP_FREED VP_SCOPED(vp_free_pointer) /* for a pointer, or for a VP_VEC, which starts with one */

static inline void vp_free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

void vp_out_of_memory(void) __attribute__((noreturn));
/* Called first by that, if it is set. It must not allocate. */
extern void (*vp_before_out_of_memory)(void);
/* For what a library allocates. */
void *vp_allocated(void *memory) __attribute__((returns_nonnull));
/* After a library's call whose failure would pass for "not there". Clear errno before the call. */
void vp_end_if_out_of_memory(void);
/* Before a call of libdw or fts, which use some allocations unchecked. It clears errno. Until the next
 * vp_end_if_out_of_memory, a crash after an allocation has failed is told as a lack of memory. */
void vp_catch_unchecked_allocations(void);

/* Zeroed. */
void *vp_alloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *vp_realloc(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *vp_strdup(const char *text) __attribute__((returns_nonnull));
char *vp_format(const char *format, ...) VP_PRINTF(1) __attribute__((returns_nonnull));
char *vp_vformat(const char *format, va_list args) __attribute__((format(printf, 1, 0), returns_nonnull));
/* Asks for huge pages for a large block, which spares most of its faults and TLB misses. Gives it back. */
void *vp_use_densely(void *block, size_t size) __attribute__((returns_nonnull));
#define vp_new(type) ((type *)vp_alloc(1, sizeof(type)))

/* A growable array; all zero is empty. Growing moves the items. */
#define VP_VEC(type)                                                                                         \
    struct {                                                                                                 \
        type *at;                                                                                            \
        size_t count, capacity;                                                                              \
    }

void *vp_grow(void *items, size_t *capacity, size_t needed, size_t size) __attribute__((returns_nonnull));

#define vp_vec_reserve(vec, needed)                                                                          \
    ((void)((vec)->at && (needed) <= (vec)->capacity                                                         \
                ? 0                                                                                          \
                : ((vec)->at = vp_grow((vec)->at, &(vec)->capacity, (needed), sizeof *(vec)->at))))
#define vp_vec_push(vec, ...) (vp_vec_reserve(vec, (vec)->count + 1), (vec)->at[(vec)->count++] = __VA_ARGS__)
#define vp_vec_free(vec) (free((vec)->at), (vec)->at = NULL, (vec)->count = (vec)->capacity = 0)
#define vp_vec_sort(vec, compare)                                                                            \
    ((vec)->count > 1 ? qsort((vec)->at, (vec)->count, sizeof *(vec)->at, compare) : (void)0)
#define VP_EACH(item, vec)                                                                                   \
    for (__typeof__(*(vec)->at) *item = (vec)->at; item && item < (vec)->at + (vec)->count; item++)

/* Keeps, in their order, the items for which `condition` holds. `item` points to each in turn. */
#define vp_vec_filter(item, vec, condition)                                                                  \
    do {                                                                                                     \
        size_t kept_ = 0;                                                                                    \
        VP_EACH (item, vec)                                                                                  \
            if (condition)                                                                                   \
                (vec)->at[kept_++] = *(item);                                                                \
        (vec)->count = kept_;                                                                                \
    } while (0)

/* How many items of a sorted array have a key <= `key`. Each item starts with its uint64_t key. */
static inline size_t vp_upper_bound(const void *items, size_t count, size_t size, uint64_t key)
{
    size_t low = 0;
    while (count > 0) {
        size_t half = count / 2;
        if (*(const uint64_t *)((const char *)items + (low + half) * size) <= key) {
            low += half + 1;
            count -= half + 1;
        } else {
            count = half;
        }
    }
    return low;
}
#define vp_vec_upper_bound(vec, key) vp_upper_bound((vec)->at, (vec)->count, sizeof *(vec)->at, key)

/* For qsort, on items that start with a uint64_t key. */
int vp_compare_leading_key(const void *left, const void *right);
