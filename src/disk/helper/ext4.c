/* ext2, ext3 and ext4, through libext2fs. */
#include <ext2fs/ext2fs.h>

#include "base/file.h"
#include "disk/helper/file_system.h"

enum { PIECE = 2 << 20, MAX_EXTENTS = 1 << 20 };

static struct struct_io_manager manager;
static struct vp_bytes being_opened; /* the library passes a manager only a name */

static errcode_t open_channel(const char *name, int flags, io_channel *out)
{
    (void)name, (void)flags;
    struct vp_bytes *volume = vp_new(struct vp_bytes);
    *volume = being_opened;
    *out = vp_new(struct struct_io_channel);
    **out = (struct struct_io_channel){.magic = EXT2_ET_MAGIC_IO_CHANNEL,
                                       .manager = &manager,
                                       .block_size = 1024,
                                       .refcount = 1,
                                       .private_data = volume};
    return 0;
}

static errcode_t do_nothing(io_channel channel)
{
    (void)channel;
    return 0;
}

static errcode_t set_block_size(io_channel channel, int size)
{
    channel->block_size = size;
    return 0;
}

/* A negative count is in bytes. */
static errcode_t read_blocks(io_channel channel, unsigned long long block, int count, void *out)
{
    size_t size = count < 0 ? -(size_t)count : (size_t)count * (size_t)channel->block_size;
    return vp_bytes_read(channel->private_data, block * (uint64_t)channel->block_size, out, size)
               ? 0
               : EXT2_ET_SHORT_READ;
}

static errcode_t read_low_blocks(io_channel channel, unsigned long block, int count, void *out)
{
    return read_blocks(channel, block, count, out);
}

static struct struct_io_manager manager = {.magic = EXT2_ET_MAGIC_IO_MANAGER,
                                           .name = "virtprof",
                                           .open = open_channel,
                                           .close = do_nothing,
                                           .set_blksize = set_block_size,
                                           .read_blk = read_low_blocks,
                                           .flush = do_nothing,
                                           .read_blk64 = read_blocks};

static void *open_file_system(struct vp_bytes volume, uint64_t *root)
{
    ext2_filsys fs;
    being_opened = volume;
    *root = EXT2_ROOT_INO;
    return ext2fs_open2("disk", NULL, EXT2_FLAG_64BITS | EXT2_FLAG_SKIP_MMP, 0, 0, &manager, &fs) == 0 ? fs
                                                                                                       : NULL;
}

static bool stat_inode(void *fs, uint64_t number, struct vp_inode *out)
{
    struct ext2_inode_large inode = {0};
    ext2fs_flush_icache(fs);
    if (number > UINT32_MAX ||
        ext2fs_read_inode_full(fs, (ext2_ino_t)number, (struct ext2_inode *)&inode, sizeof inode) != 0)
        return false;
    /* The field of the nanoseconds also holds two more bits of the seconds. */
    int64_t seconds = (int32_t)inode.i_mtime + ((int64_t)(inode.i_mtime_extra & 3) << 32);
    *out = (struct vp_inode){
        number,
        inode.i_mode,
        {inode.i_generation, EXT2_I_SIZE(&inode), (uint64_t)seconds, inode.i_mtime_extra >> 2}};
    return true;
}

static bool look_up(void *fs, uint64_t folder, const char *name, uint64_t *out)
{
    ext2_ino_t number = 0;
    bool found = ext2fs_lookup(fs, (ext2_ino_t)folder, name, (int)strlen(name), NULL, &number) == 0;
    *out = number;
    return found;
}

static bool read_link(void *fs, const struct vp_inode *link, char out[static VP_MAX_DISK_PATH])
{
    struct ext2_inode inode;
    ext2_file_t file;
    memset(out, 0, VP_MAX_DISK_PATH);
    if (ext2fs_read_inode(fs, (ext2_ino_t)link->number, &inode) != 0 ||
        EXT2_I_SIZE(&inode) >= VP_MAX_DISK_PATH)
        return false;
    if (ext2fs_is_fast_symlink(&inode))
        return memcpy(out, inode.i_block, inode.i_size);
    if (ext2fs_file_open(fs, (ext2_ino_t)link->number, 0, &file) != 0)
        return false;
    bool done = ext2fs_file_read(file, out, inode.i_size, NULL) == 0;
    ext2fs_file_close(file);
    return done;
}

static bool copy_extent(ext2_filsys fs, const struct ext2fs_extent *extent, uint64_t size, uint8_t *piece,
                        int out)
{
    uint64_t start = extent->e_lblk * fs->blocksize;
    uint64_t length = VP_MIN((uint64_t)extent->e_len * fs->blocksize, size - start);
    for (uint64_t done = 0, part; done < length; done += part) {
        part = VP_MIN(length - done, (uint64_t)PIECE);
        if (!vp_bytes_read(fs->io->private_data, extent->e_pblk * fs->blocksize + done, piece,
                           (size_t)part) ||
            pwrite(out, piece, (size_t)part, (off_t)(start + done)) != (ssize_t)part)
            return false;
    }
    return true;
}

/* The library's own reading takes a request to the disk for each block. */
static enum vp_disk_status copy_by_extents(ext2_filsys fs, ext2_extent_handle_t tree, uint64_t size,
                                           uint8_t *piece, int out)
{
    struct ext2fs_extent extent;
    uint64_t next_block = 0;
    errcode_t error = ext2fs_extent_get(tree, EXT2_EXTENT_ROOT, &extent);
    for (size_t i = 0; !error && i < MAX_EXTENTS;
         i++, error = ext2fs_extent_get(tree, EXT2_EXTENT_NEXT, &extent)) {
        if (!(extent.e_flags & EXT2_EXTENT_FLAGS_LEAF) || extent.e_lblk * fs->blocksize >= size)
            continue;
        if (extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT)
            return VP_DISK_NO_FILE;
        if (extent.e_lblk < next_block || !copy_extent(fs, &extent, size, piece, out))
            return VP_DISK_FAILED;
        next_block = extent.e_lblk + extent.e_len;
    }
    return error == EXT2_ET_EXTENT_NO_NEXT && ftruncate(out, (off_t)size) == 0 ? VP_DISK_COPIED
                                                                               : VP_DISK_FAILED;
}

static bool copy_by_blocks(ext2_filsys fs, const struct vp_inode *inode, uint8_t *piece, int out)
{
    ext2_file_t file;
    if (ext2fs_file_open(fs, (ext2_ino_t)inode->number, 0, &file) != 0)
        return false;
    uint64_t left = inode->stamp.size;
    unsigned got;
    while (left > 0 && ext2fs_file_read(file, piece, (unsigned)VP_MIN(left, (uint64_t)PIECE), &got) == 0 &&
           got > 0 && vp_write_all(out, piece, got))
        left -= got;
    ext2fs_file_close(file);
    return left == 0;
}

static enum vp_disk_status copy(void *fs, const struct vp_inode *file, int out)
{
    VP_FREED uint8_t *piece = vp_alloc(PIECE, 1);
    ext2_extent_handle_t tree;
    if (ext2fs_extent_open(fs, (ext2_ino_t)file->number, &tree) != 0)
        return copy_by_blocks(fs, file, piece, out) ? VP_DISK_COPIED : VP_DISK_FAILED;
    enum vp_disk_status status = copy_by_extents(fs, tree, file->stamp.size, piece, out);
    ext2fs_extent_free(tree);
    return status;
}

const struct vp_file_system_ops vp_ext4 = {open_file_system, stat_inode, look_up, read_link, copy};
