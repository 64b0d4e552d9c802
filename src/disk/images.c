#include "disk/images.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>

#include "base/file.h"
#include "base/text.h"
#include "disk/headers.h"

#define COPY_THEM "add root=DIR, a copy of the guest's files, to --guest"
enum { LEAST_DISK = 1 << 20, ALIGNMENT = 4096 };

struct vp_candidate {
    struct vp_disk_image image;
    struct stat status;
    struct vp_qcow2 header; /* a raw image has only its size */
    const struct vp_named_image *named;
    bool is_written; /* by the VMM */
    bool is_backing, is_left_out;
    struct vp_candidate *backing;
};

void vp_disk_source_add(struct vp_disk_source *source, const char *path, const char *backing, bool is_raw)
{
    vp_vec_push(&source->named,
                (struct vp_named_image){vp_strdup(path), backing ? vp_strdup(backing) : NULL, is_raw});
}

void vp_disk_source_free(struct vp_disk_source *source)
{
    VP_EACH (named, &source->named) {
        free(named->path);
        free(named->backing);
    }
    vp_vec_free(&source->named);
}

/* Anything else may do something when it is opened. The VMM's way around the page cache must be ours too, or
 * we would read old bytes, and get in the way of its writes. Takes over `handle`, which has O_PATH. */
static bool open_image(int handle, bool direct, struct vp_candidate *out)
{
    VP_CLOSED int own = handle;
    *out = (struct vp_candidate){.image.fd = -1};
    if (own < 0 || fstat(own, &out->status) != 0)
        return false;
    struct vp_disk_image *image = &out->image;
    image->is_device = S_ISBLK(out->status.st_mode);
    image->is_direct = direct || image->is_device;
    errno = EMEDIUMTYPE;
    if (image->is_device || S_ISREG(out->status.st_mode))
        image->fd = vp_openf(O_RDONLY | (image->is_direct ? O_DIRECT : 0), "/proc/self/fd/%d", own);
    return image->fd >= 0;
}

bool vp_disk_image_check(const char *path, struct vp_err *err)
{
    struct vp_candidate candidate;
    if (!open_image(open(path, O_PATH | O_CLOEXEC), false, &candidate))
        return vp_fail_errno(err, "give a raw or qcow2 image, a block device, or none", "cannot read disk=%s",
                             path);
    close(candidate.image.fd);
    return true;
}

static void read_header(struct vp_candidate *candidate)
{
    VP_FREED uint8_t *head = vp_allocated(aligned_alloc(ALIGNMENT, VP_QCOW2_HEAD));
    bool is_raw = candidate->named && candidate->named->is_raw;
    ssize_t length = is_raw ? 0 : pread(candidate->image.fd, head, VP_QCOW2_HEAD, 0);
    candidate->image.is_qcow2 = length > 0 && vp_qcow2_parse(head, (size_t)length, &candidate->header);
    if (!candidate->image.is_qcow2)
        candidate->header =
            (struct vp_qcow2){.size = (uint64_t)VP_MAX(lseek(candidate->image.fd, 0, SEEK_END), 0)};
    candidate->is_left_out = candidate->header.size < LEAST_DISK && !candidate->named;
}

static struct vp_candidate *find_file(const struct vp_disks *disks, const struct stat *status)
{
    VP_EACH (other, &disks->candidates)
        if (S_ISBLK(status->st_mode)
                ? other->image.is_device && other->status.st_rdev == status->st_rdev
                : other->status.st_dev == status->st_dev && other->status.st_ino == status->st_ino)
            return other;
    return NULL;
}

static void add_held(struct vp_disks *disks, int process, const char *number)
{
    char path[PATH_MAX] = "";
    VP_FREED char *link = vp_format("fd/%s", number);
    if (readlinkat(process, link, path, sizeof path - 1) <= 0 || path[0] != '/' ||
        vp_starts_with(path, "/proc/") || vp_starts_with(path, "/sys/"))
        return;
    VP_FREED char *facts = vp_read_textf(VP_MIB, "/proc/self/fd/%d/fdinfo/%s", process, number);
    uint64_t flags = vp_number_after(facts, "flags:", 8);
    struct vp_candidate candidate;
    if (!facts || (flags & O_PATH) || (flags & O_ACCMODE) == O_WRONLY ||
        !open_image(openat(process, link, O_PATH | O_CLOEXEC), flags & O_DIRECT, &candidate))
        return;
    if (find_file(disks, &candidate.status)) {
        close(candidate.image.fd);
        return;
    }
    candidate.image.path = vp_strdup(path);
    candidate.is_written = (flags & O_ACCMODE) == O_RDWR;
    vp_vec_push(&disks->candidates, candidate);
}

static void add_all_held(struct vp_disks *disks, int process)
{
    VP_FREED char *path = vp_format("/proc/self/fd/%d/fd", process);
    DIR *folder = process >= 0 ? opendir(path) : NULL;
    for (struct dirent *entry;
         folder && disks->candidates.count < VP_MAX_IMAGES && (entry = readdir(folder));)
        add_held(disks, process, entry->d_name);
    if (folder)
        closedir(folder);
}

/* The candidate that the path leads to for the VMM, or for us if `process` is -1. */
static struct vp_candidate *find_path(const struct vp_disks *disks, int process, const char *path)
{
    VP_FREED char *theirs = vp_format("%s/%s", path[0] == '/' ? "root" : "cwd", path);
    VP_FREED char *deleted = vp_format("%s (deleted)", path);
    VP_EACH (other, &disks->candidates)
        if (strcmp(other->image.path, path) == 0 || strcmp(other->image.path, deleted) == 0)
            return other;
    struct stat status;
    return fstatat(process < 0 ? AT_FDCWD : process, process < 0 ? path : theirs, &status, AT_NO_AUTOMOUNT) ==
                   0
               ? find_file(disks, &status)
               : NULL;
}

static void add_named(struct vp_disks *disks, int process, const struct vp_named_image *named)
{
    struct vp_candidate *known = find_path(disks, process, named->path), candidate;
    if (known) {
        known->named = named;
    } else if (open_image(open(named->path, O_PATH | O_CLOEXEC), false, &candidate)) {
        candidate.image.path = vp_strdup(named->path);
        candidate.named = named;
        vp_vec_push(&disks->candidates, candidate);
    } else {
        vp_err_set_errno(&disks->trouble, "run as root, or add disk=IMAGE to --guest",
                         "cannot read its disk %s", named->path);
    }
}

static struct vp_candidate *backing_by_header(const struct vp_disks *disks, int process,
                                              const struct vp_candidate *top)
{
    const char *name = top->header.backing, *own = top->image.path;
    VP_FREED char *path = vp_format("%.*s%s", name[0] == '/' ? 0 : (int)(vp_base_name(own) - own), own, name);
    struct vp_candidate *found = find_path(disks, process, path);
    if (found || (found = find_path(disks, -1, path)))
        return found;
    /* It may have been moved since. */
    size_t namesakes = 0;
    VP_EACH (other, &disks->candidates) {
        if (other != top && strcmp(vp_base_name(other->image.path), vp_base_name(name)) == 0) {
            found = other;
            namesakes++;
        }
    }
    return namesakes == 1 ? found : NULL;
}

static void link_backing(struct vp_disks *disks, int process, struct vp_candidate *top)
{
    if (top->named && top->named->backing)
        top->backing = find_path(disks, process, top->named->backing);
    if (!top->backing && top->header.backing[0])
        top->backing = backing_by_header(disks, process, top);
    if (top->backing)
        top->backing->is_backing = true;
}

/* `under` goes beneath the top, in place of its own backing. */
static void add_disk(struct vp_disks *disks, const struct vp_candidate *top, const struct vp_candidate *under)
{
    struct vp_disk disk = {0};
    for (const struct vp_candidate *link = top; link; link = link == top && under ? under : link->backing) {
        if (link->header.is_encrypted)
            vp_err_set(&disks->trouble, VP_E_UNSUPPORTED, COPY_THEM, "its disk %s is encrypted",
                       link->image.path);
        else if (link->header.backing[0] && !link->backing)
            vp_err_set(&disks->trouble, VP_E_DENIED, "if that is right, add another disk= for it to --guest",
                       "its disk %s names the backing file %s, which the VMM does not have open",
                       link->image.path, link->header.backing);
        else if (disk.length == VP_MAX_CHAIN)
            vp_err_set(&disks->trouble, VP_E_CORRUPT, COPY_THEM,
                       "its disk %s has more than %d backing files, or is its own", top->image.path,
                       VP_MAX_CHAIN - 1);
        else if ((disk.chain[disk.length++] = &link->image))
            continue;
        return;
    }
    if (disks->all.count < VP_MAX_DISKS)
        vp_vec_push(&disks->all, disk);
}

/* QEMU's snapshot=on makes a deleted overlay that does not name its base. Each image that could be that is
 * tried, since files are verified anyway. */
static bool add_with_possible_bases(struct vp_disks *disks, const struct vp_candidate *top)
{
    size_t before = disks->all.count;
    if (!top->image.is_qcow2 || top->status.st_nlink > 0 || top->backing || top->header.backing[0])
        return false;
    VP_EACH (base, &disks->candidates)
        if (base != top && !base->is_written && !base->is_backing && base->header.size == top->header.size)
            add_disk(disks, top, base);
    return disks->all.count > before;
}

static bool is_in_a_chain(const struct vp_disks *disks, const struct vp_candidate *candidate)
{
    VP_EACH (disk, &disks->all)
        for (size_t i = 0; i < disk->length; i++)
            if (disk->chain[i] == &candidate->image)
                return true;
    return false;
}

void vp_disks_find(const struct vp_disk_source *source, int process, bool only_named, struct vp_disks *out)
{
    *out = (struct vp_disks){0};
    add_all_held(out, process);
    VP_EACH (named, &source->named)
        add_named(out, only_named ? -1 : process, named);
    VP_EACH (candidate, &out->candidates) {
        read_header(candidate);
        candidate->is_left_out |= only_named && !candidate->named;
    }
    VP_EACH (candidate, &out->candidates)
        if (candidate->image.is_qcow2 && !candidate->is_left_out)
            link_backing(out, process, candidate);
    /* Links that only a named image leads to. Each round goes one deeper. */
    for (size_t depth = 0; only_named && depth < VP_MAX_CHAIN; depth++)
        VP_EACH (candidate, &out->candidates)
            if (candidate->is_backing && candidate->image.is_qcow2 && !candidate->backing)
                link_backing(out, process, candidate);
    VP_EACH (top, &out->candidates)
        if (!top->is_left_out && add_with_possible_bases(out, top))
            top->is_left_out = true;
    VP_EACH (top, &out->candidates)
        if (!top->is_left_out && (!top->is_backing || top->backing == top) && !is_in_a_chain(out, top))
            add_disk(out, top, NULL);
}

void vp_disks_close(struct vp_disks *disks)
{
    VP_EACH (candidate, &disks->candidates) {
        close(candidate->image.fd);
        free(candidate->image.path);
    }
    vp_vec_free(&disks->candidates);
    vp_vec_free(&disks->all);
}
