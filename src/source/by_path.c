#include "source/by_path.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/text.h"
#include "object/elf.h"

static bool is_unchanged(const struct vp_mapping *map, struct timespec recorded)
{
    struct stat status;
    VP_CLOSED int fd = vp_open_regular(map->path, &status);
    long generation = 0;
    /* A new file often gets the inode of the one that it replaces, but never its generation. */
    if (fd < 0 || status.st_ino != map->inode ||
        (map->generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
         (uint32_t)generation != (uint32_t)map->generation))
        return false;
    return recorded.tv_sec == 0 || status.st_ctim.tv_sec < recorded.tv_sec ||
           (status.st_ctim.tv_sec == recorded.tv_sec && status.st_ctim.tv_nsec <= recorded.tv_nsec);
}

/* A loader maps a segment, or for the first one all that the file will take, in pages of its machine's size.
 */
static bool is_mapping_of(const struct vp_elf *elf, const struct vp_mapping *map)
{
    uint64_t lowest = UINT64_MAX, highest = 0;
    VP_EACH (segment, &elf->segments) {
        lowest = segment->type == PT_LOAD ? VP_MIN(lowest, segment->address) : lowest;
        highest =
            segment->type == PT_LOAD ? VP_MAX(highest, segment->address + segment->memory_size) : highest;
    }
    VP_EACH (segment, &elf->segments) {
        for (uint64_t page = 4096; page <= 65536 && segment->type == PT_LOAD && (segment->flags & PF_X);
             page *= 4) {
            uint64_t before = segment->offset % page,
                     own = (before + segment->file_size + page - 1) / page * page;
            uint64_t all = (before + highest - lowest + page - 1) / page * page;
            if (map->offset == segment->offset - before &&
                (map->length == own || (segment->address == lowest && map->length == all)))
                return vp_elf_holds_code(elf);
        }
    }
    return false;
}

static bool has_same_code(const struct vp_elf *elf, const char *path)
{
    enum { MAX_CODE = 1 << 30 };
    VP_SCOPED(vp_elf_close) struct vp_elf other = {0};
    VP_CLOSED int fd = vp_open_regular(path, &(struct stat){0});
    const struct vp_elf_section *text = vp_elf_section(elf, ".text");
    VP_FREED uint8_t *ours = vp_elf_open_fd(&other, fd) ? vp_elf_copy(elf, text, MAX_CODE) : NULL;
    VP_FREED uint8_t *theirs = ours ? vp_bytes_copy(&other.bytes, text->offset, text->size, MAX_CODE) : NULL;
    return theirs && memcmp(ours, theirs, (size_t)text->size) == 0;
}

/* By its path in a copy of the machine's root, or by its name. Where the recorded file is here too, the given
 * one may have more symbols, but must have the same code. */
static const char *find_given(const struct vp_import_job *job, const struct vp_mapping *map, bool is_here,
                              struct vp_given_files *given)
{
    for (size_t i = 0; i < 2 * job->search->folder_count; i++) {
        const char *folder = job->search->folders[i / 2],
                   *name = i % 2 ? vp_base_name(map->path) : map->path + 1;
        VP_CLOSED int fd = vp_open_regular_under(folder, name, &(struct stat){0});
        VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
        VP_FREED char *link = vp_format("/proc/self/fd/%d", fd), *path = fd < 0 ? NULL : realpath(link, NULL);
        if (!path || !vp_elf_open_fd(&elf, fd))
            continue;
        bool fits = is_mapping_of(&elf, map) && (!is_here || has_same_code(&elf, map->path));
        VP_FREED char *note =
            vp_format(fits ? "%s has no build id in the recording, and is named from %s on your word"
                           : "%s is not named from %s, whose code is not what was mapped",
                      map->path, path);
        bool is_new;
        vp_intern(&given->strings, note, strlen(note), &is_new);
        if (is_new && !(fits && is_here))
            vp_emit_note(&job->sink, 0, note, "");
        if (fits)
            return vp_intern_string(&given->strings, path);
    }
    return "";
}

void vp_identify_by_path(const struct vp_import_job *job, bool may_be_local, struct vp_given_files *given,
                         struct vp_mapping *map)
{
    bool by_path = map->build_id.length == 0 && map->path[0] == '/' && map->path[1] != '/';
    if (!by_path || !may_be_local || !is_unchanged(map, job->feed->modified))
        map->device = map->inode = map->generation = 0;
    if (!by_path)
        return;
    uint64_t key =
        vp_hash_mix(vp_hash_mix(vp_hash_bytes(map->path, strlen(map->path)), map->offset), map->length) ^
        map->inode;
    const char *path = vp_map_get_pointer(&given->by_mapping, key);
    if (!path)
        vp_map_put_pointer(&given->by_mapping, key,
                           (void *)(path = find_given(job, map, map->inode != 0, given)));
    struct stat status;
    if (stat(path, &status) == 0)
        *map =
            (struct vp_mapping){map->start, map->length, map->offset, .path = path, .inode = status.st_ino};
}

void vp_given_files_free(struct vp_given_files *given)
{
    vp_intern_free(&given->strings);
    vp_map_free(&given->by_mapping);
}
