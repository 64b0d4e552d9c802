#include "disk/helper/copy.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"

enum { MAX_LINKS = 16, MAX_DEPTH = 256 };

/* As the guest would, with `top` as its root. */
static bool follow_path(const struct vp_file_system *fs, uint64_t top, const char *path, struct vp_inode *out)
{
    uint64_t trail[MAX_DEPTH] = {top};
    size_t depth = 0;
    VP_FREED char *text = vp_strdup(path);
    char *rest = text, target[VP_MAX_DISK_PATH];
    for (unsigned links = 0; rest;) {
        const char *name = strsep(&rest, "/");
        if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
            depth -= depth > 0 && strcmp(name, "..") == 0;
            continue;
        }
        if (depth + 1 == MAX_DEPTH || !fs->ops->look_up(fs->state, trail[depth], name, &trail[depth + 1]) ||
            !fs->ops->stat(fs->state, trail[depth + 1], out))
            return false;
        if (!S_ISLNK(out->mode)) {
            depth++;
            continue;
        }
        if (++links > MAX_LINKS || !fs->ops->read_link(fs->state, out, target))
            return false;
        depth = target[0] == '/' ? 0 : depth;
        char *joined = vp_format("%s/%s", target, rest ? rest : "");
        free(text);
        rest = text = joined;
    }
    return fs->ops->stat(fs->state, trail[depth], out);
}

static bool agrees(uint64_t wanted, uint64_t found)
{
    return wanted == 0 || wanted == found;
}

static enum vp_disk_status judge(const struct vp_disk_stamp *wanted, const struct vp_disk_stamp *found)
{
    bool same_inode = wanted->generation && wanted->generation == found->generation;
    if (wanted->generation && found->generation && !same_inode)
        return VP_DISK_NO_FILE;
    /* A file system with small inodes keeps no nanoseconds. */
    if (agrees(wanted->size, found->size) && agrees(wanted->seconds, found->seconds) &&
        (found->nanoseconds == 0 || agrees(wanted->nanoseconds, found->nanoseconds)))
        return VP_DISK_COPIED;
    return same_inode ? VP_DISK_COPIED_OLDER : VP_DISK_NO_FILE;
}

static struct vp_disk_answer copy_from(const struct vp_file_system *fs, const struct vp_disk_order *order,
                                       enum vp_disk_status acceptable, int out)
{
    const struct vp_disk_place *place = &order->request.place;
    struct vp_disk_answer answer = {.status = VP_DISK_NO_FILE};
    struct vp_inode file, after;
    if (!follow_path(fs, place->inode ? place->inode : fs->root, place->path, &file) || !S_ISREG(file.mode) ||
        file.stamp.size == 0 || judge(&order->request.stamp, &file.stamp) != acceptable)
        return answer;
    if (file.stamp.size > order->most) {
        char size[24], most[24];
        answer.status = VP_DISK_FAILED;
        vp_err_set(&answer.trouble, VP_E_UNSUPPORTED, "add root=DIR, a copy of the guest's files, to --guest",
                   "a file of %s on its disk is not copied, since there is room for only %s",
                   vp_text_size(size, file.stamp.size), vp_text_size(most, order->most));
        return answer;
    }
    answer.status = ftruncate(out, 0) == 0 && lseek(out, 0, SEEK_SET) == 0
                        ? fs->ops->copy(fs->state, &file, out)
                        : VP_DISK_FAILED;
    if (answer.status == VP_DISK_FAILED)
        vp_err_set(&answer.trouble, VP_E_CORRUPT, "check the image, or add root=DIR to --guest",
                   "a file cannot be copied from its disk %s, which is damaged or cut short", fs->disk);
    else if (answer.status == VP_DISK_COPIED)
        answer.status = fs->ops->stat(fs->state, file.number, &after) &&
                                memcmp(&after.stamp, &file.stamp, sizeof after.stamp) == 0
                            ? acceptable
                            : VP_DISK_NO_FILE;
    return answer;
}

struct vp_disk_answer vp_disk_copy(const struct vp_survey *survey, const struct vp_disk_order *order, int out)
{
    char uuid[2 * VP_UUID_BYTES + 1];
    vp_hex(uuid, order->request.place.uuid, VP_UUID_BYTES);
    bool any = strspn(uuid, "0") == strlen(uuid);
    struct vp_disk_answer best = {VP_DISK_NO_DISK, .trouble = survey->trouble};
    /* Clones have one UUID, so an older file is taken only if no file system has the present one. */
    for (unsigned acceptable = VP_DISK_COPIED; acceptable <= VP_DISK_COPIED_OLDER; acceptable++) {
        VP_EACH (fs, &survey->file_systems) {
            if (!any && strcmp(uuid, fs->uuid) != 0)
                continue;
            struct vp_disk_answer answer = copy_from(fs, order, acceptable, out);
            if (answer.status == acceptable)
                return answer;
            best = best.status == VP_DISK_FAILED ? best : answer;
        }
    }
    return best;
}
