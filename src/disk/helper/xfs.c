/* XFS, through libfsxfs. */
#include <endian.h>
#include <libfsxfs.h>
#include <string.h>

#include "base/file.h"
#include "disk/headers.h"
#include "disk/helper/bfio.h"
#include "disk/helper/file_system.h"

enum { PIECE = 2 << 20, ROOT_AT = 56 /* in the superblock */ };

struct xfs {
    struct vp_bytes volume;
    libbfio_handle_t *handle;
    libfsxfs_volume_t *library;
    uint64_t root; /* in place of the true one; or 0 */
    bool reads_content;
    struct vp_inode last; /* the inode that the library read last, if it was of version 3 */
};

static bool read_volume(void *context, uint64_t offset, void *out, size_t count)
{
    struct xfs *xfs = context;
    uint8_t *bytes = out;
    if (!vp_bytes_read(&xfs->volume, offset, out, count))
        return false;
    if (xfs->root && offset == 0 && count >= ROOT_AT + sizeof xfs->root)
        memcpy(bytes + ROOT_AT, &(uint64_t){htobe64(xfs->root)}, sizeof xfs->root);
    if (!xfs->reads_content)
        vp_xfs_inode_adapt(bytes, count, &xfs->last.number, &xfs->last.stamp);
    return true;
}

static void drop_entry(libfsxfs_file_entry_t **entry)
{
    libfsxfs_file_entry_free(entry, NULL);
}
#define ENTRY VP_SCOPED(drop_entry) libfsxfs_file_entry_t *

static libfsxfs_file_entry_t *entry_of(const struct xfs *xfs, uint64_t number)
{
    libfsxfs_file_entry_t *entry = NULL;
    return libfsxfs_volume_get_file_entry_by_inode(xfs->library, number, &entry, NULL) == 1 ? entry : NULL;
}

static void close_volume(struct xfs *xfs)
{
    libfsxfs_volume_free(&xfs->library, NULL);
    libbfio_handle_free(&xfs->handle, NULL);
}

static bool open_volume(struct xfs *xfs)
{
    xfs->handle = vp_bfio_of((struct vp_bytes){read_volume, xfs, xfs->volume.size});
    return libfsxfs_volume_initialize(&xfs->library, NULL) == 1 &&
           libfsxfs_volume_open_file_io_handle(xfs->library, xfs->handle, LIBFSXFS_OPEN_READ, NULL) == 1;
}

static void *open_file_system(struct vp_bytes volume, uint64_t *root)
{
    struct xfs *xfs = vp_new(struct xfs);
    xfs->volume = volume;
    if (open_volume(xfs) && vp_bytes_read(&volume, ROOT_AT, root, sizeof *root)) {
        *root = be64toh(*root);
        return xfs;
    }
    close_volume(xfs);
    free(xfs);
    return NULL;
}

static bool stat_inode(void *state, uint64_t number, struct vp_inode *out)
{
    struct xfs *xfs = state;
    xfs->last = (struct vp_inode){0};
    ENTRY entry = entry_of(xfs, number);
    uint16_t mode;
    int64_t time;
    *out = xfs->last;
    if (!entry || libfsxfs_file_entry_get_file_mode(entry, &mode, NULL) != 1 ||
        libfsxfs_file_entry_get_modification_time(entry, &time, NULL) != 1)
        return false;
    if (out->number != number)
        *out = (struct vp_inode){number, .stamp = {.seconds = (uint64_t)(time / 1000000000),
                                                   .nanoseconds = (uint64_t)(time % 1000000000)}};
    out->mode = mode;
    return libfsxfs_file_entry_get_size(entry, &out->stamp.size, NULL) == 1;
}

/* Debian 12's library looks names up only from the root, so it is told that the folder is the root. */
static bool look_up(void *state, uint64_t folder, const char *name, uint64_t *out)
{
    VP_SCOPED(close_volume) struct xfs view = {((struct xfs *)state)->volume, .root = folder};
    VP_FREED char *path = vp_format("/%s", name);
    ENTRY entry = NULL;
    return open_volume(&view) &&
           libfsxfs_volume_get_file_entry_by_utf8_path(view.library, (const uint8_t *)path, strlen(path),
                                                       &entry, NULL) == 1 &&
           libfsxfs_file_entry_get_inode_number(entry, out, NULL) == 1;
}

static bool read_link(void *state, const struct vp_inode *link, char out[static VP_MAX_DISK_PATH])
{
    ENTRY entry = entry_of(state, link->number);
    return entry && libfsxfs_file_entry_get_utf8_symbolic_link_target(entry, (uint8_t *)out, VP_MAX_DISK_PATH,
                                                                      NULL) == 1;
}

static enum vp_disk_status copy(void *state, const struct vp_inode *file, int out)
{
    struct xfs *xfs = state;
    VP_FREED uint8_t *piece = vp_alloc(PIECE, 1);
    ENTRY entry = entry_of(xfs, file->number);
    uint64_t left = file->stamp.size;
    ssize_t got;
    xfs->reads_content = true;
    while (entry && left > 0 &&
           (got = libfsxfs_file_entry_read_buffer(entry, piece, (size_t)VP_MIN(left, (uint64_t)PIECE),
                                                  NULL)) > 0 &&
           vp_write_all(out, piece, (size_t)got))
        left -= (uint64_t)got;
    xfs->reads_content = false;
    return left == 0 ? VP_DISK_COPIED : VP_DISK_FAILED;
}

const struct vp_file_system_ops vp_xfs = {open_file_system, stat_inode, look_up, read_link, copy};
