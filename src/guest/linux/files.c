#include "guest/linux/files.h"

#include <stdio.h>
#include <string.h>

enum {
    MAX_INDEX_DEPTH = 16,
    MAX_PATH_STEPS = 1024,
    MAX_CHILDREN = 1 << 14,
    MAX_MOUNTS = 1024,
    MAX_STACKED = 8
};

struct vp_file_identity vp_file_identify(const struct vp_kernel *kernel, uint64_t cache)
{
    uint64_t inode = vp_peek(kernel, cache, VP_F_CACHE_INODE);
    return (struct vp_file_identity){
        .inode = inode,
        .cache = cache,
        .number = vp_peek(kernel, inode, VP_F_INODE_NUMBER),
        .generation = vp_peek(kernel, inode, VP_F_INODE_GENERATION),
        .size = vp_peek(kernel, inode, VP_F_INODE_SIZE),
        .seconds = vp_peek(kernel, inode, VP_F_INODE_SECONDS),
        .nanoseconds = vp_peek(kernel, inode, VP_F_INODE_NANOSECONDS),
        /* The kernel keeps a flag in the top bit. */
        .changed = vp_peek(kernel, inode, VP_F_INODE_CHANGED) & INT32_MAX,
    };
}

bool vp_is_same_inode(const struct vp_file_identity *a, const struct vp_file_identity *b)
{
    return a->inode && a->inode == b->inode && a->number == b->number && a->generation == b->generation;
}

/* The struct page that heads the folio with this index, or 0. The radix tree before Linux 4.20 differs
 * from the XArray in how it tags its nodes, and in pointing to a sibling rather than numbering it. */
static uint64_t find_page(const struct vp_kernel *kernel, uint64_t cache, uint64_t index)
{
    bool xarray = vp_has(kernel, VP_F_CACHE_XARRAY);
    const struct vp_place *slots = &kernel->layout.of[VP_F_INDEX_SLOTS];
    uint64_t count = slots->size / kernel->word, tag = xarray ? 2 : 1;
    uint64_t entry = vp_peek(kernel, cache, xarray ? VP_F_CACHE_XARRAY : VP_F_CACHE_RADIX);
    if ((entry & 3) != tag && index != 0)
        return 0;
    for (unsigned depth = 0; depth < MAX_INDEX_DEPTH && count > 0 && (entry & 3) == tag && entry > VP_PAGE;
         depth++) {
        uint64_t first = entry - tag + slots->offset, shift = vp_peek(kernel, entry - tag, VP_F_INDEX_SHIFT);
        if (shift >= 64 || (depth == 0 && index >> shift >= count))
            return 0;
        entry = vp_peek_word(kernel, first + (index >> shift) % count * kernel->word);
        if (xarray && (entry & 3) == tag && entry >> 2 < count)
            entry = vp_peek_word(kernel, first + (entry >> 2) * kernel->word);
        else if (!xarray && (entry & 3) == tag && entry - tag - first < slots->size)
            entry = vp_peek_word(kernel, entry - tag);
    }
    return entry & 3 ? 0 : entry; /* a tagged value stands for a page that was evicted */
}

static bool read_frame(const struct vp_kernel *kernel, uint64_t page, uint64_t offset, void *out,
                       size_t count)
{
    const struct vp_kernel_addresses *at = &kernel->at;
    uint64_t stride = kernel->layout.of[VP_F_PAGE].size;
    if (stride == 0 || (kernel->word == 4 && !at->page_array))
        return false;
    uint64_t array = at->page_array ? vp_peek_word(kernel, at->page_array) : kernel->fixed_page_array;
    uint64_t physical = (page - array) / stride * vp_page_size(kernel) + offset;
    if (kernel->frames_are_physical)
        return vp_ram_read(kernel->space.ram, physical, out, count);
    return vp_space_read(&kernel->space, vp_direct_map(kernel) + physical, out, count);
}

static bool has_flag(const struct vp_kernel *kernel, uint64_t page, enum vp_field flag)
{
    return vp_has(kernel, flag) &&
           (vp_peek(kernel, page, VP_F_PAGE_FLAGS) >> kernel->layout.of[flag].bits % 64 & 1);
}

static bool holds_content(const struct vp_kernel *kernel, uint64_t page, uint64_t cache)
{
    return page && vp_peek(kernel, page, VP_F_PAGE_CACHE) == cache &&
           has_flag(kernel, page, VP_F_PAGE_UP_TO_DATE);
}

bool vp_file_page_is_dirty(const struct vp_kernel *kernel, uint64_t cache, uint64_t offset)
{
    uint64_t page = find_page(kernel, cache, offset / vp_page_size(kernel));
    return has_flag(kernel, page, VP_F_PAGE_DIRTY) || has_flag(kernel, page, VP_F_PAGE_WRITEBACK);
}

bool vp_file_read_cached(const struct vp_kernel *kernel, uint64_t cache, uint64_t offset, void *out,
                         size_t count)
{
    uint64_t size = vp_page_size(kernel), largest_folio = size / 8 * size; /* what one page table maps */
    for (size_t done = 0, part; done < count; done += part) {
        uint64_t at = offset + done, page = find_page(kernel, cache, at / size);
        uint64_t index = vp_peek(kernel, page, VP_F_PAGE_INDEX), within = at - index * size;
        part = VP_MIN(count - done, (size_t)(size - at % size));
        if (!holds_content(kernel, page, cache) || within >= largest_folio ||
            !read_frame(kernel, page, within, (uint8_t *)out + done, part))
            return false;
    }
    return true;
}

static struct vp_path_place read_place(const struct vp_kernel *kernel, uint64_t structure,
                                       enum vp_field field)
{
    uint64_t path = structure && vp_has(kernel, field) ? structure + vp_offset(kernel, field) : 0;
    uint64_t mount = vp_peek(kernel, path, VP_F_PATH_MOUNT);
    return (struct vp_path_place){mount ? mount - vp_offset(kernel, VP_F_MOUNT_PUBLIC) : 0,
                                  vp_peek(kernel, path, VP_F_PATH_DENTRY)};
}

/* Since Linux 6.7 a file mapped through overlayfs has the path of its layer, on a mount of no namespace,
 * and the path that its user sees comes after it. */
static struct vp_path_place visible_place(const struct vp_kernel *kernel, uint64_t file)
{
    enum { INTERNAL_NAMESPACE = -22 };
    struct vp_path_place own = read_place(kernel, file, VP_F_FILE_PATH);
    if ((int32_t)vp_peek(kernel, own.mount, VP_F_MOUNT_NAMESPACE) != INTERNAL_NAMESPACE)
        return own;
    struct vp_path_place overlay = read_place(kernel, file, VP_F_FILE_OVERLAY_PATH);
    uint64_t super = vp_peek(kernel, overlay.dentry, VP_F_DENTRY_SUPER);
    return super && super == vp_peek(kernel, overlay.mount, VP_F_MOUNT_SUPER) ? overlay : own;
}

const char *vp_file_path(const struct vp_kernel *kernel, uint64_t file, struct vp_path *path)
{
    return vp_place_path(kernel, visible_place(kernel, file), path);
}

const char *vp_place_path(const struct vp_kernel *kernel, struct vp_path_place place, struct vp_path *path)
{
    *path = (struct vp_path){.start = VP_MAX_PATH - 1};
    for (unsigned step = 0; step < MAX_PATH_STEPS && place.dentry; step++) {
        uint64_t parent = vp_peek(kernel, place.dentry, VP_F_DENTRY_PARENT);
        if (place.dentry == vp_peek(kernel, place.mount, VP_F_MOUNT_ROOT)) {
            uint64_t outer = vp_peek(kernel, place.mount, VP_F_MOUNT_PARENT);
            if (outer == place.mount)
                return path->text + path->start;
            place = (struct vp_path_place){outer, vp_peek(kernel, place.mount, VP_F_MOUNT_POINT)};
        } else if (!vp_path_prepend(kernel, path, vp_peek(kernel, place.dentry, VP_F_DENTRY_NAME))) {
            break;
        } else if (parent == place.dentry) { /* in no folder, as a memfd is */
            return path->text + path->start;
        } else {
            place.dentry = parent;
        }
    }
    path->start -= VP_MIN(path->start, (size_t)3);
    return memcpy(path->text + path->start, "...", 3);
}

bool vp_file_name(const struct vp_kernel *kernel, uint64_t file, char out[static 256])
{
    uint64_t text = vp_peek(kernel, read_place(kernel, file, VP_F_FILE_PATH).dentry, VP_F_DENTRY_NAME);
    return text && vp_space_string(&kernel->space, text, out, 256);
}

uint64_t vp_dentry_cache(const struct vp_kernel *kernel, uint64_t dentry, const char *name)
{
    char own[256];
    uint64_t text = vp_peek(kernel, dentry, VP_F_DENTRY_NAME);
    if (!text || !vp_space_string(&kernel->space, text, own, sizeof own) || strcmp(own, name) != 0 ||
        !vp_peek(kernel, dentry, VP_F_DENTRY_HASHED))
        return 0;
    return vp_peek(kernel, vp_peek(kernel, dentry, VP_F_DENTRY_INODE), VP_F_INODE_CACHE);
}

static uint64_t find_child(const struct vp_kernel *kernel, uint64_t folder, const char *name)
{
    struct vp_list list = {.head = folder + vp_offset(kernel, VP_F_DENTRY_CHILDREN),
                           .left = folder ? MAX_CHILDREN : 0};
    for (uint64_t child; (child = vp_list_next(kernel, &list, VP_F_DENTRY_SIBLINGS));)
        if (vp_dentry_cache(kernel, child, name))
            return child;
    return 0;
}

static bool enter_mount(const struct vp_kernel *kernel, struct vp_path_place *place)
{
    struct vp_list list = {.head = place->mount + vp_offset(kernel, VP_F_MOUNT_CHILDREN), .left = MAX_MOUNTS};
    for (uint64_t mount; (mount = vp_list_next(kernel, &list, VP_F_MOUNT_SIBLINGS));) {
        if (vp_peek(kernel, mount, VP_F_MOUNT_POINT) == place->dentry) {
            *place = (struct vp_path_place){mount, vp_peek(kernel, mount, VP_F_MOUNT_ROOT)};
            return true;
        }
    }
    return false;
}

struct vp_path_place vp_root_of(const struct vp_kernel *kernel, uint64_t task)
{
    return read_place(kernel, vp_peek(kernel, task, VP_F_TASK_FS), VP_F_FS_ROOT);
}

struct vp_path_place vp_path_follow(const struct vp_kernel *kernel, struct vp_path_place from,
                                    const char *path)
{
    for (size_t length; from.dentry && *(path += strspn(path, "/")); path += length) {
        char name[256];
        length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        from.dentry = find_child(kernel, from.dentry, name);
        for (unsigned i = 0; i < MAX_STACKED && from.dentry && enter_mount(kernel, &from);)
            i++;
    }
    return from;
}
