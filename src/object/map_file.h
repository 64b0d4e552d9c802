/* map_file.h: a perf map of any size, in bounded memory. Its newest lines are kept whole. Of the others there
 * is only an index, and a line is read again when a sample needs it. All zero is empty. */
#pragma once

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/intern.h"
#include "object/line_index.h"

#define VP_MAP_FILE_MAX_SIZE (UINT64_C(1) << VP_LINE_OFFSET_BITS)

/* A line whose end has not come yet. */
struct vp_open_line {
    struct vp_buffer text;
    uint64_t offset;
};

struct vp_map_file {
    uint64_t taken; /* the offset of the next byte */
    uint64_t lines; /* so far */
    struct vp_open_line open;
    struct vp_perfmap recent; /* a tag is the line's offset from `recent_base` */
    uint64_t recent_base;
    vp_line_index index;

    struct vp_perfmap
        needed; /* ranges that were looked up in the file; a tag is a number in `found`, plus one */
    VP_VEC(struct vp_perfmap_entry) found;
    uint64_t reading_until; /* bounds the time spent on ranges with many lines */

    /* After a restart, the index and the first recent lines are of the former file. */
    bool restarted;
    size_t former_lines;
    uint64_t forgot_until; /* lines up to this time have been dropped */

    struct vp_intern given;
};

/* Takes the bytes at `offset`, which were written by the time `since`. What is skipped must be a hole. */
void vp_map_file_add(struct vp_map_file *file, uint64_t offset, const char *bytes, size_t count,
                     uint64_t since);
/* Takes a last line that has no newline. It may have been cut short, so it replaces no other. */
void vp_map_file_end(struct vp_map_file *file);
/* The file was emptied or replaced. The names that are in memory last until their room is needed. */
void vp_map_file_restart(struct vp_map_file *file);

/* Lines were missed, and may have replaced any before them: drops those. */
void vp_map_file_forget(struct vp_map_file *file);

/* The last line for the address that was written by then; or else a later one, unless another disagrees.
 * `content` is the file. The name is valid until vp_map_file_tidy. */
bool vp_map_file_find(struct vp_map_file *file, struct vp_bytes content, uint64_t address, uint64_t time,
                      struct vp_perfmap_entry *out);
/* Call it between samples. */
void vp_map_file_tidy(struct vp_map_file *file);

size_t vp_map_file_bytes(const struct vp_map_file *file);
/* Trades memory for slower lookups. */
void vp_map_file_shrink(struct vp_map_file *file, size_t most_bytes);
void vp_map_file_free(struct vp_map_file *file);
