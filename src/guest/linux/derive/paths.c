/* The members that lead from an open file to its name, its mount and its file system, and back. */
#include <linux/magic.h>

#include "guest/linux/derive/steps.h"
#include "guest/linux/files.h"

enum {
    FILE_BYTES = 256,
    DENTRY_BYTES = 192,
    MOUNT_BYTES = 384,
    NAMESPACE_BYTES = 1024,
    FS_BYTES = 128,
    SUPER_BYTES = 2048,
    MAX_DEPTH = 64,
    MAX_SIBLINGS = 1024,
};

/* A path is a mount and a dentry. The public part of a mount starts with its root and its superblock. */
static uint64_t root_in(const struct vp_derivation *d, uint64_t public)
{
    return vp_word_at(d, public, 0);
}

static uint64_t super_in(const struct vp_derivation *d, uint64_t public)
{
    return vp_word_at(d, public, d->word);
}

/* The ancestor of the dentry that lies directly in `root`; 0 if there is none. */
static uint64_t top_folder(const struct vp_derivation *d, uint64_t dentry, uint64_t root, int parent)
{
    for (unsigned depth = 0; depth < MAX_DEPTH && dentry && dentry != root; depth++) {
        if (vp_word_at(d, dentry, parent) == root)
            return dentry;
        dentry = vp_word_at(d, dentry, parent);
    }
    return 0;
}

/* The name's length comes just before the pointer to it. */
static bool holds_name(const struct vp_derivation *d, uint64_t dentry, int at)
{
    uint64_t length = vp_number_at(d, dentry, at - 4, 4);
    return length > 0 && length == vp_printable_length(d, vp_word_at(d, dentry, at));
}

/* The root of the dentry's file system, which is its own parent; or 0. A mount's root may lie below it. */
static uint64_t root_above(const struct vp_derivation *d, uint64_t dentry, int parent)
{
    for (unsigned depth = 0; depth < MAX_DEPTH && dentry; depth++) {
        if (vp_word_at(d, dentry, parent) == dentry)
            return dentry;
        dentry = vp_word_at(d, dentry, parent);
    }
    return 0;
}

static bool try_path(struct vp_derivation *d, uint64_t file, int path)
{
    uint64_t public = vp_word_at(d, file, path), dentry = vp_word_at(d, file, path + d->word);
    uint64_t root = root_in(d, public);
    int super = vp_offset_of(d, root, DENTRY_BYTES, super_in(d, public));
    if (super < 0 || vp_word_at(d, dentry, super) != super_in(d, public))
        return false;
    int parent = VP_ONLY(at, 0, super, d->word, top_folder(d, dentry, root, at) && root_above(d, root, at));
    uint64_t top = parent < 0 ? 0 : root_above(d, root, parent);
    return top && vp_settle_word(d, VP_F_DENTRY_PARENT, parent) &&
           vp_settle_word(d, VP_F_DENTRY_SUPER, super) &&
           vp_settle_word(d, VP_F_DENTRY_NAME,
                          VP_ONLY(at, parent, super, d->word,
                                  holds_name(d, dentry, at) && vp_text_is(d, vp_word_at(d, top, at), "/")));
}

static bool is_mount(const struct vp_derivation *d, uint64_t public)
{
    return super_in(d, public) &&
           vp_peek(d->kernel, root_in(d, public), VP_F_DENTRY_SUPER) == super_in(d, public);
}

/* The parent mount, and the dentry in it that is covered, come just before the public part. */
static bool leads_to_top_mount(const struct vp_derivation *d, uint64_t public, int offset)
{
    for (unsigned depth = 0; depth < MAX_DEPTH; depth++) {
        uint64_t outer = vp_word_at(d, public, -2 * d->word) + (uint64_t)offset;
        if (!is_mount(d, outer) ||
            vp_peek(d->kernel, vp_word_at(d, public, -d->word), VP_F_DENTRY_SUPER) != super_in(d, outer))
            return false;
        if (outer == public)
            return true;
        public = outer;
    }
    return false;
}

bool vp_derive_paths(struct vp_derivation *d)
{
    struct vp_vma code;
    int word = d->word;
    if (!vp_process_code(d, &code) ||
        !vp_settle(d, VP_F_FILE_PATH, VP_FIRST(at, 0, FILE_BYTES, word, try_path(d, code.file, at)),
                   2 * word))
        return false;
    uint64_t mount = vp_word_at(d, code.file, vp_settled(d, VP_F_FILE_PATH));
    int public = VP_FIRST(at, 2 * word, MOUNT_BYTES, word, leads_to_top_mount(d, mount, at));
    return vp_settle_word(d, VP_F_PATH_MOUNT, 0) && vp_settle_word(d, VP_F_PATH_DENTRY, word) &&
           vp_settle(d, VP_F_MOUNT_PUBLIC, public, 2 * word) && vp_settle_word(d, VP_F_MOUNT_ROOT, public) &&
           vp_settle_word(d, VP_F_MOUNT_SUPER, public + word) &&
           vp_settle_word(d, VP_F_MOUNT_PARENT, public - 2 * word) &&
           vp_settle_word(d, VP_F_MOUNT_POINT, public - word);
}

/* A list whose head is in a parent, and whose links are in its children. */
struct family {
    int head, link;
    enum vp_field parent;
};

/* Its last child, if the list is not empty and has nothing but children; with `wanted`, that one. Else 0. */
static uint64_t child_in(const struct vp_derivation *d, uint64_t parent, struct family family,
                         uint64_t wanted)
{
    uint64_t head = parent + (uint64_t)family.head, link = vp_word_at(d, head, 0), found = 0;
    for (unsigned i = 0; i < MAX_SIBLINGS && link && link != head; i++, link = vp_word_at(d, link, 0)) {
        uint64_t child = link - (uint64_t)family.link;
        if (child == parent || vp_peek(d->kernel, child, family.parent) != parent)
            return 0;
        found = !wanted || child == wanted ? child : found;
    }
    return found;
}

bool vp_derive_folders(struct vp_derivation *d)
{
    struct vp_vma code;
    if (!vp_process_code(d, &code))
        return false;
    int word = d->word, path = vp_settled(d, VP_F_FILE_PATH), parent = vp_settled(d, VP_F_DENTRY_PARENT);
    uint64_t root = root_in(d, vp_word_at(d, code.file, path));
    uint64_t child = top_folder(d, vp_word_at(d, code.file, path + word), root, parent);
    /* The link in the table of names comes before the parent, and points back to what points to it. */
    if (!child || (vp_word_at(d, vp_word_at(d, child, parent - word), 0) & ~UINT64_C(1)) !=
                      child + (uint64_t)(parent - 2 * word))
        return false;
    /* A dentry's link to its siblings comes just before its own children. */
    int head = VP_FIRST(at, vp_settled(d, VP_F_DENTRY_SUPER), DENTRY_BYTES, word,
                        child_in(d, root, (struct family){at, at - 2 * word, VP_F_DENTRY_PARENT}, child));
    /* Before Linux 6.8 the list is a ring, whose head also points to the last child. */
    bool is_ring = head >= 0 && vp_word_at(d, vp_word_at(d, root, head + word), 0) == root + (uint64_t)head;
    return vp_settle_word(d, VP_F_DENTRY_HASHED, parent - word) &&
           vp_settle(d, VP_F_DENTRY_CHILDREN, head, is_ring ? 2 * word : word) &&
           vp_settle(d, VP_F_DENTRY_SIBLINGS, head - 2 * word, 2 * word);
}

static bool is_path(const struct vp_derivation *d, uint64_t structure, int at)
{
    uint64_t public = vp_word_at(d, structure, at);
    return is_mount(d, public) && vp_peek(d->kernel, vp_word_at(d, structure, at + d->word),
                                          VP_F_DENTRY_SUPER) == super_in(d, public);
}

/* A task's root comes just before its working folder. */
static int find_root(const struct vp_derivation *d, uint64_t fs)
{
    return vp_is_kernel_pointer(d, fs)
               ? VP_FIRST(at, 0, FS_BYTES, d->word, is_path(d, fs, at) && is_path(d, fs, at + 2 * d->word))
               : -1;
}

bool vp_derive_task_root(struct vp_derivation *d)
{
    const vp_mentions *code =
        vp_mentions_in(d, "__x64_sys_umask __arm64_sys_umask __ia32_sys_umask sys_umask");
    int fs = VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), VP_TASK_BYTES, d->word,
                     vp_mentions_offset(code, at) && find_root(d, vp_word_at(d, d->task, at)) >= 0);
    return vp_settle_word(d, VP_F_TASK_FS, fs) &&
           vp_settle(d, VP_F_FS_ROOT, find_root(d, vp_word_at(d, d->task, fs)), 2 * d->word);
}

/* That function does nothing but add the offset. Each use of it is checked: see files.c. */
bool vp_derive_overlay_paths(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "backing_file_user_path");
    if (code->count == 1 && code->at[0].value < 2 * (uint64_t)FILE_BYTES)
        vp_settle(d, VP_F_FILE_OVERLAY_PATH, (int)code->at[0].value, 2 * d->word);
    return true; /* the code will not change */
}

static uint64_t top_mount(const struct vp_derivation *d)
{
    uint64_t mount = vp_root_of(d->kernel, d->task).mount;
    for (unsigned depth = 0; depth < MAX_DEPTH; depth++)
        mount = vp_peek(d->kernel, mount, VP_F_MOUNT_PARENT);
    return mount;
}

static uint64_t mount_in(const struct vp_derivation *d, uint64_t mount, int head)
{
    return child_in(d, mount, (struct family){head, head + 2 * d->word, VP_F_MOUNT_PARENT}, 0);
}

/* A mount's own children come just before its link to its siblings. Its namespace points to the top mount. */
bool vp_derive_mount_tree(struct vp_derivation *d)
{
    uint64_t top = top_mount(d);
    int word = d->word,
        head = VP_FIRST(at, vp_settled(d, VP_F_MOUNT_SUPER), MOUNT_BYTES, word, mount_in(d, top, at));
    uint64_t child = head < 0 ? 0 : mount_in(d, top, head);
    return child && vp_settle(d, VP_F_MOUNT_CHILDREN, head, 2 * word) &&
           vp_settle(d, VP_F_MOUNT_SIBLINGS, head + 2 * word, 2 * word) &&
           vp_settle_word(d, VP_F_MOUNT_NAMESPACE,
                          VP_FIRST(at, head + 4 * word, MOUNT_BYTES, word,
                                   vp_word_at(d, top, at) == vp_word_at(d, child, at) &&
                                       vp_offset_of(d, vp_word_at(d, top, at), NAMESPACE_BYTES, top) >= 0));
}

/* Under every root lies the kernel's first file system, which is in memory. Its magic number comes just
 * before its root. */
bool vp_derive_file_systems(struct vp_derivation *d)
{
    enum { NULLFS_MAGIC = 0x4e554c4c };
    uint64_t top = top_mount(d), super = vp_peek(d->kernel, top, VP_F_MOUNT_SUPER);
    int root = vp_offset_of(d, super, SUPER_BYTES, vp_peek(d->kernel, top, VP_F_MOUNT_ROOT));
    uint64_t magic = root < d->word ? 0 : vp_word_at(d, super, root - d->word);
    return (magic == RAMFS_MAGIC || magic == TMPFS_MAGIC || magic == NULLFS_MAGIC) &&
           vp_settle_word(d, VP_F_SUPER_ROOT, root) && vp_settle_word(d, VP_F_SUPER_MAGIC, root - d->word);
}

static bool has_random_uuid(const struct vp_derivation *d, uint64_t mount, int uuid)
{
    uint64_t super = vp_peek(d->kernel, mount, VP_F_MOUNT_SUPER);
    return vp_number_at(d, super, uuid + 6, 1) >> 4 == 4 && vp_number_at(d, super, uuid + 8, 1) >> 6 == 2;
}

/* The UUID follows the file system's name. Most are random, which some of their bits say. */
bool vp_derive_uuids(struct vp_derivation *d)
{
    enum { NAME_BYTES = 32, UUID_BYTES = 16 };
    uint64_t top = top_mount(d), super = vp_peek(d->kernel, top, VP_F_MOUNT_SUPER);
    int name = VP_FIRST(at, vp_settled(d, VP_F_SUPER_ROOT), SUPER_BYTES, 4,
                        vp_text_is(d, super + (uint64_t)at, "rootfs") ||
                            vp_text_is(d, super + (uint64_t)at, "nullfs"));
    if (name < 0 || !vp_settle(d, VP_F_SUPER_UUID, name + NAME_BYTES, UUID_BYTES))
        return false;
    uint64_t mount = vp_root_of(d->kernel, d->task).mount;
    struct vp_list below = {.head = mount + vp_offset(d->kernel, VP_F_MOUNT_CHILDREN), .left = MAX_SIBLINGS};
    while (mount && !has_random_uuid(d, mount, name + NAME_BYTES))
        mount = vp_list_next(d->kernel, &below, VP_F_MOUNT_SIBLINGS);
    return mount != 0;
}
