#include "process/tail.h"

enum { PIECE = 256 << 10, PAGE = 4096, MAX_RETRIES = 4 };

static bool read_exactly(void *context, uint64_t offset, void *out, size_t count)
{
    struct vp_growing_file *file = context;
    return file && file->read(file, offset, out, count) == (ssize_t)count;
}

struct vp_bytes vp_tail_bytes(const struct vp_tail *tail, uint64_t size)
{
    return (struct vp_bytes){read_exactly, tail->file, size};
}

bool vp_tail_open(struct vp_tail *tail, struct vp_growing_file *file)
{
    struct vp_file_status status;
    if (!file->measure(file, &status) || (tail->file && status.inode == tail->status.inode)) {
        file->close(file);
        return false;
    }
    vp_tail_close(tail);
    *tail = (struct vp_tail){file, .restarted = true, .status = status};
    return true;
}

void vp_tail_close(struct vp_tail *tail)
{
    if (tail->file)
        tail->file->close(tail->file);
    vp_buffer_free(&tail->unread);
    *tail = (struct vp_tail){0};
}

bool vp_tail_has_news(struct vp_tail *tail)
{
    return tail->file && (tail->offset < tail->status.size || tail->file->has_changed(tail->file));
}

/* Reads the two ends of what has been read into `ends`. An end that cannot be read is left as it is. */
static void read_ends(const struct vp_tail *tail, uint8_t ends[2][64])
{
    uint8_t bytes[sizeof *ends];
    size_t count = (size_t)VP_MIN(tail->offset, sizeof bytes);
    for (size_t i = 0; i < 2 && count > 0; i++)
        if (read_exactly(tail->file, i * (tail->offset - count), bytes, count))
            memcpy(ends[i], bytes, count);
}

static void move_to(struct vp_tail *tail, uint64_t offset)
{
    tail->offset = offset;
    read_ends(tail, tail->ends);
}

void vp_tail_skip(struct vp_tail *tail)
{
    move_to(tail, tail->status.size);
}

void vp_tail_skip_hole(struct vp_tail *tail)
{
    if (!tail->file || !tail->file->next_data || tail->offset + PIECE > tail->status.size)
        return;
    uint64_t data = tail->file->next_data(tail->file, tail->offset);
    if (data > tail->offset)
        move_to(tail, VP_MIN(data, tail->status.size));
}

static bool must_start_again(struct vp_tail *tail, const struct vp_file_status *now)
{
    uint8_t ends[2][sizeof *tail->ends];
    memcpy(ends, tail->ends, sizeof ends);
    read_ends(tail, ends);
    return now->inode != tail->status.inode || now->size < tail->status.size ||
           memcmp(ends, tail->ends, sizeof ends) != 0 ||
           (tail->has_gaps && now->whole && tail->retries++ < MAX_RETRIES);
}

bool vp_tail_read(struct vp_tail *tail)
{
    struct vp_file_status now;
    tail->stalled = tail->offset < tail->status.size;
    if (!tail->file || !tail->file->measure(tail->file, &now))
        return false;
    if (must_start_again(tail, &now)) {
        tail->offset = tail->status.size = tail->unread.count = 0;
        tail->restarted = true;
        tail->has_gaps = false;
    }
    if (tail->offset == tail->status.size)
        tail->status = now;
    size_t count = (size_t)VP_MIN(tail->status.size - tail->offset, (uint64_t)PIECE);
    ssize_t read =
        count > 0 ? tail->file->read(tail->file, tail->offset, vp_buffer_room(&tail->unread, count), count)
                  : -1;
    tail->stalled = count > 0 && read < 0;
    if (read < 0)
        return false;
    tail->unread.count = read > 0 ? tail->unread.count + (size_t)read : 0;
    tail->skipped |= read == 0;
    tail->has_gaps |= read == 0;
    move_to(tail,
            tail->offset + (read > 0 ? (size_t)read : VP_MIN(count, (size_t)(PAGE - tail->offset % PAGE))));
    return true;
}
