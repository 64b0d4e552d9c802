#include "object/line_index.h"

#include <string.h>

enum { HASH_VALUES = (1 << 23) - 1, LEAST_SPAN = 4096 };

uint32_t vp_line_name_hash(const char *name)
{
    return 1 + (uint32_t)(vp_hash_bytes(name, strlen(name)) % HASH_VALUES);
}

/* Appends a part of the range, or lengthens the part before it. */
static void append(vp_line_index *index, struct vp_line_range range, uint64_t start, uint64_t last)
{
    struct vp_line_range *before = index->count ? &index->at[index->count - 1] : NULL;
    range.start = start;
    range.last = last;
    if (before && before->last + 1 == start && before->offset == range.offset && before->span == range.span &&
        before->contested == range.contested)
        before->last = last;
    else
        vp_vec_push(index, range);
}

/* Takes, from `*at` on, the ranges that end before the other's next begins. Most do. False if none does. */
static bool copy_run(vp_line_index *out, const vp_line_index *from, size_t *at,
                     const struct vp_line_range *other)
{
    size_t count = 0;
    while (*at + count < from->count && (!other || from->at[*at + count].last < other->start))
        count++;
    if (count == 0)
        return false;
    append(out, from->at[*at], from->at[*at].start, from->at[*at].last);
    vp_vec_reserve(out, out->count + count);
    memcpy(out->at + out->count, from->at + *at + 1, (count - 1) * sizeof *out->at);
    out->count += count - 1;
    *at += count;
    return true;
}

/* Frees both. */
static vp_line_index overlay(vp_line_index older, vp_line_index newer)
{
    vp_line_index out = {0};
    vp_vec_reserve(&out, older.count + newer.count + newer.count / 2);
    for (size_t o = 0, n = 0; o < older.count || n < newer.count;) {
        struct vp_line_range *old = o < older.count ? &older.at[o] : NULL;
        struct vp_line_range *new = n < newer.count ? &newer.at[n] : NULL;
        if (copy_run(&out, &older, &o, new) || copy_run(&out, &newer, &n, old) || !old || !new)
            continue;
        /* They overlap: go up to the next place at which either begins or ends. */
        uint64_t start = VP_MIN(old->start, new->start);
        bool in_old = old->start == start, in_new = new->start == start;
        uint64_t last = VP_MIN(in_old ? old->last : old->start - 1, in_new ? new->last : new->start - 1);
        struct vp_line_range winner = in_new ? *new : *old;
        if (in_old && in_new && (old->contested || old->name_hash != new->name_hash))
            winner.contested = true;
        append(&out, winner, start, last);
        if (in_old) {
            o += old->last == last;
            old->start = last + 1;
        }
        if (in_new) {
            n += new->last == last;
            new->start = last + 1;
        }
    }
    vp_vec_free(&older);
    vp_vec_free(&newer);
    return out;
}

// NOLINTNEXTLINE(misc-no-recursion): each call halves the count
static vp_line_index index_of(const struct vp_perfmap_entry *lines, size_t count, uint64_t base)
{
    if (count > 1)
        return overlay(index_of(lines, count / 2, base),
                       index_of(lines + count / 2, count - count / 2, base));
    vp_line_index index = {0};
    vp_vec_push(&index, (struct vp_line_range){lines->start, lines->start + lines->size - 1, lines->since,
                                               .offset = base + lines->tag,
                                               .name_hash = vp_line_name_hash(lines->name)});
    return index;
}

void vp_line_index_add(vp_line_index *index, const struct vp_perfmap_entry *lines, size_t count,
                       uint64_t base)
{
    if (count > 0)
        *index = overlay(*index, index_of(lines, count, base));
}

static void merge_within(vp_line_index *index, uint64_t most_span)
{
    struct vp_line_range *kept = index->at;
    for (const struct vp_line_range *next = kept + 1; next < index->at + index->count; next++) {
        uint64_t ours = kept->offset, theirs = next->offset, first = VP_MIN(ours, theirs);
        uint64_t span = VP_MAX(ours + kept->span, theirs + next->span) - first;
        if (span > most_span)
            *++kept = *next;
        else
            *kept = (struct vp_line_range){
                kept->start, next->last, VP_MAX(kept->since, next->since),
                span,        first,      .contested = kept->contested || next->contested};
    }
    index->count = (size_t)(kept + 1 - index->at);
}

void vp_line_index_coarsen(vp_line_index *index, size_t most)
{
    if (index->count <= most)
        return;
    for (uint64_t span = LEAST_SPAN; index->count > VP_MAX(most, 1u); span *= 2)
        merge_within(index, span);
    index->at = vp_realloc(index->at, index->capacity = index->count, sizeof *index->at);
}

const struct vp_line_range *vp_line_index_find(const vp_line_index *index, uint64_t address)
{
    size_t after = vp_vec_upper_bound(index, address);
    return after > 0 && address <= index->at[after - 1].last ? &index->at[after - 1] : NULL;
}
