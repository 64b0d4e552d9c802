#include "guest/linux/places.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum { MAX_LAYERS = 128, MAX_ANCHORS = 3 * MAX_LAYERS, MAX_ANCESTORS = 256, MAX_MOUNTS = 1024 };

static uint32_t magic_of(const struct vp_kernel *kernel, uint64_t super)
{
    return (uint32_t)vp_peek(kernel, super, VP_F_SUPER_MAGIC);
}

enum vp_storage vp_inode_storage(const struct vp_kernel *kernel, uint64_t inode, struct vp_disk_place *out)
{
    uint64_t super = vp_peek(kernel, inode, VP_F_INODE_SUPER);
    out->inode = vp_peek(kernel, inode, VP_F_INODE_NUMBER);
    if (!super || !vp_has(kernel, VP_F_SUPER_UUID) ||
        !vp_space_read(&kernel->space, super + vp_offset(kernel, VP_F_SUPER_UUID), out->uuid,
                       sizeof out->uuid))
        memset(out->uuid, 0, sizeof out->uuid);
    switch (magic_of(kernel, super)) {
    case 0:
        return VP_STORED_SOMEWHERE;
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case HUGETLBFS_MAGIC:
        return VP_STORED_IN_MEMORY;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
        return VP_STORED_ON_DISK;
    default:
        return VP_STORED_ELSEWHERE;
    }
}

const char *vp_inode_file_system(const struct vp_kernel *kernel, uint64_t inode, char out[static 32])
{
    uint64_t type = vp_peek(kernel, vp_peek(kernel, inode, VP_F_INODE_SUPER), VP_F_SUPER_TYPE);
    uint64_t name = vp_peek(kernel, type, VP_F_TYPE_NAME);
    return name && vp_space_string(&kernel->space, name, out, 32) ? out : "a kind of file system";
}

/* The root of the mount whose public part is at that address; all zero if there is no such mount. */
static struct vp_path_place mount_at(const struct vp_kernel *kernel, uint64_t address)
{
    uint64_t mount = address ? address - vp_offset(kernel, VP_F_MOUNT_PUBLIC) : 0;
    uint64_t root = vp_peek(kernel, mount, VP_F_MOUNT_ROOT), super = vp_peek(kernel, mount, VP_F_MOUNT_SUPER);
    return super && super == vp_peek(kernel, root, VP_F_DENTRY_SUPER) ? (struct vp_path_place){mount, root}
                                                                      : (struct vp_path_place){0};
}

/* The entries of an array of overlayfs's struct ovl_layer, if they are `size` bytes apart. Each starts with
 * its mount, which an absent upper layer lacks, and has its own index after three pointers. */
static size_t read_layers(const struct vp_kernel *kernel, uint64_t array, uint64_t count, uint64_t size,
                          struct vp_path_place out[static MAX_LAYERS])
{
    size_t found = 0;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t entry = array + i * size, index = 0;
        out[found] = mount_at(kernel, vp_peek_word(kernel, entry));
        if (!vp_space_number(&kernel->space, entry + 3 * (uint64_t)kernel->word, 4, &index) || index != i ||
            (i > 0 && !out[found].mount))
            return 0;
        found += out[found].mount != 0;
    }
    return found;
}

/* The roots of the layers, from the top; or the place itself if it is no overlay. overlayfs is a module,
 * which the kernel's BTF leaves out. Since Linux 5.7 its struct ovl_fs starts with the number of layers, and
 * points to them soon after. */
static size_t layers_of(const struct vp_kernel *kernel, struct vp_path_place place,
                        struct vp_path_place out[static MAX_LAYERS])
{
    uint64_t super = vp_peek(kernel, place.dentry, VP_F_DENTRY_SUPER), count = 0;
    uint64_t own =
        magic_of(kernel, super) == OVERLAYFS_SUPER_MAGIC ? vp_peek(kernel, super, VP_F_SUPER_OWN) : 0;
    if (own && place.dentry == vp_peek(kernel, super, VP_F_SUPER_ROOT))
        vp_space_number(&kernel->space, own, 4, &count);
    for (uint64_t at = 8; count > 1 && at <= 24; at += kernel->word) {
        for (uint64_t size = 4 * (uint64_t)kernel->word; size <= 64; size += kernel->word) {
            size_t found = read_layers(kernel, vp_peek_word(kernel, own + at),
                                       VP_MIN(count, (uint64_t)MAX_LAYERS), size, out);
            if (found > 0)
                return found;
        }
    }
    out[0] = place;
    return 1;
}

/* Follows the path up to the last mount point on it, and leaves the rest in *path. The guest keeps the names
 * of mount points in memory. */
static struct vp_path_place last_mount(const struct vp_kernel *kernel, struct vp_path_place root,
                                       const char **path)
{
    struct vp_path_place place = root;
    for (const char *rest = *path; place.dentry && *rest;) {
        size_t length = 1 + strcspn(rest + 1, "/");
        VP_FREED char *name = vp_format("%.*s", (int)length, rest);
        place = vp_path_follow(kernel, place, name);
        rest += length;
        if (place.dentry && place.mount != root.mount) {
            root = place;
            *path = rest;
        }
    }
    return root;
}

struct vp_path_place vp_path_find(const struct vp_kernel *kernel, struct vp_path_place root, const char *path)
{
    struct vp_path_place layers[MAX_LAYERS], found = {0};
    size_t count = layers_of(kernel, last_mount(kernel, root, &path), layers);
    for (size_t i = 0; i < count && !found.dentry; i++)
        found = vp_path_follow(kernel, layers[i], path);
    return found;
}

/* That of the first process, whose parent is the idle task. */
static struct vp_path_place outer_root(const struct vp_kernel *kernel, uint64_t task)
{
    for (unsigned i = 0; i < MAX_ANCESTORS && vp_peek(kernel, task, VP_F_TASK_PID) > 1; i++)
        task = vp_peek(kernel, task, VP_F_TASK_PARENT);
    return vp_root_of(kernel, task);
}

static bool is_under(const struct vp_kernel *kernel, uint64_t dentry, uint64_t folder)
{
    for (unsigned i = 0; i < MAX_ANCESTORS && dentry && dentry != folder; i++)
        dentry = vp_peek(kernel, dentry, VP_F_DENTRY_PARENT);
    return dentry && dentry == folder;
}

const char *vp_outer_path(const struct vp_kernel *kernel, uint64_t task, uint64_t inode, struct vp_path *path)
{
    uint64_t link = vp_peek(kernel, inode, VP_F_INODE_NAMES),
             super = vp_peek(kernel, inode, VP_F_INODE_SUPER);
    if (!link || !vp_has(kernel, VP_F_DENTRY_ALIASES))
        return NULL;
    uint64_t dentry = link - vp_offset(kernel, VP_F_DENTRY_ALIASES);
    uint64_t mounts[MAX_MOUNTS] = {outer_root(kernel, task).mount};
    for (size_t next = 0, count = mounts[0] != 0; next < count; next++) {
        uint64_t mount = mounts[next];
        if (vp_peek(kernel, mount, VP_F_MOUNT_SUPER) == super &&
            is_under(kernel, dentry, vp_peek(kernel, mount, VP_F_MOUNT_ROOT)))
            return vp_place_path(kernel, (struct vp_path_place){mount, dentry}, path);
        struct vp_list inner = {.head = mount + vp_offset(kernel, VP_F_MOUNT_CHILDREN),
                                .left = (uint32_t)(MAX_MOUNTS - count)};
        while ((mount = vp_list_next(kernel, &inner, VP_F_MOUNT_SIBLINGS)))
            mounts[count++] = mount;
    }
    return NULL;
}

static void add_anchor(vp_anchors *anchors, const struct vp_disk_place *place, const char *prefix)
{
    VP_EACH (known, anchors)
        if (known->inode == place->inode && memcmp(known->uuid, place->uuid, VP_UUID_BYTES) == 0 &&
            strcmp(known->prefix, prefix) == 0)
            return;
    if (anchors->count == MAX_ANCHORS)
        return;
    vp_vec_push(anchors, (struct vp_anchor){.inode = place->inode, vp_strdup(prefix)});
    memcpy(anchors->at[anchors->count - 1].uuid, place->uuid, VP_UUID_BYTES);
}

/* Where the kernel's structures are not known, this gives the roots of all file systems. */
static void add_under(vp_anchors *anchors, const struct vp_kernel *kernel, struct vp_path_place root,
                      const char *folder)
{
    struct vp_path_place layers[MAX_LAYERS];
    const char *rest = folder;
    size_t count = layers_of(kernel, last_mount(kernel, root, &rest), layers);
    VP_FREED char *prefix = vp_format("%.*s", (int)(rest - folder), folder);
    for (size_t i = 0; i < count; i++) {
        struct vp_disk_place place;
        enum vp_storage storage =
            vp_inode_storage(kernel, vp_peek(kernel, layers[i].dentry, VP_F_DENTRY_INODE), &place);
        if (storage == VP_STORED_ON_DISK || storage == VP_STORED_SOMEWHERE)
            add_anchor(anchors, &place, prefix);
    }
}

void vp_anchors_add(vp_anchors *anchors, const struct vp_kernel *kernel, uint64_t task, const char *folder)
{
    struct vp_path_place own = vp_root_of(kernel, task), outer = outer_root(kernel, task);
    add_under(anchors, kernel, own, folder);
    if (outer.dentry && outer.dentry != own.dentry)
        add_under(anchors, kernel, outer, folder);
}

bool vp_anchor_place(const struct vp_anchor *anchor, const char *path, struct vp_disk_place *out)
{
    size_t length = strlen(anchor->prefix);
    memcpy(out->uuid, anchor->uuid, VP_UUID_BYTES);
    out->inode = anchor->inode;
    return vp_starts_with(path, anchor->prefix) && path[length] == '/' &&
           snprintf(out->path, sizeof out->path, "%s", path + length) < (int)sizeof out->path;
}

void vp_anchors_free(vp_anchors *anchors)
{
    VP_EACH (anchor, anchors)
        free(anchor->prefix);
    vp_vec_free(anchors);
}
