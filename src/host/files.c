#include "host/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "object/elf.h"
#include "object/search.h"

/* Files that no process maps stay open, with their tables, for the next run of the same program. */
enum { MAX_UNUSED = 128 };

static int open_copy(void *context, const struct vp_image *image, unsigned attempt)
{
    const struct vp_file *file = context;
    const struct vp_elf *elf = vp_object_elf(file->object);
    struct vp_debug_link link = elf ? vp_elf_debug_link(elf) : (struct vp_debug_link){0};
    VP_FREED char *root = vp_format("/proc/%u/root", file->tid);
    struct stat theirs, ours;
    bool contained = stat(root, &theirs) == 0 && stat("/", &ours) == 0 &&
                     (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
    return vp_search_open_linked(
        &(struct vp_search){.folders = &(const char *){root}, .folder_count = contained}, image, &link,
        attempt);
}

static bool is_the_mapped_file(int fd, const struct stat *status, const struct vp_mapping *map)
{
    if (map->build_id.length == 0)
        return status->st_ino == map->inode; /* overlayfs and btrfs show stat another device */
    struct vp_elf elf;
    bool same = vp_elf_open(&elf, vp_bytes_of_fd(fd, (uint64_t)status->st_size)) && elf.build_id.length > 0 &&
                memcmp(elf.build_id.bytes, map->build_id.bytes, map->build_id.length) == 0;
    vp_elf_close(&elf);
    return same;
}

/* A memfd has no path, but its owner may still have it open. */
static int open_by_descriptor(uint32_t tid, const struct vp_mapping *map, const char *path,
                              struct stat *status)
{
    VP_FREED char *name = vp_format("/proc/%u/fd", tid);
    DIR *folder = opendir(name);
    int fd = -1;
    for (const struct dirent *entry; folder && fd < 0 && (entry = readdir(folder));) {
        char target[PATH_MAX] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            vp_starts_with(target, path) &&
            (fd = vp_reopen_if_regular(openat(dirfd(folder), entry->d_name, O_PATH | O_CLOEXEC), status)) >=
                0 &&
            !is_the_mapped_file(fd, status, map))
            vp_fd_drop(&fd);
    }
    if (folder)
        closedir(folder);
    return fd;
}

static int open_mapped(const struct vp_files *files, uint32_t tid, const struct vp_mapping *map,
                       const char *path, struct stat *status)
{
    /* The first needs root, and the first three need the process to be alive still. */
    char *routes[] = {
        vp_format("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, map->start, map->start + map->length),
        vp_format("/proc/%u/root%s", tid, path),
        vp_format("/proc/%u/exe", tid),
        vp_strdup(path),
    };
    int fd = -1;
    for (size_t i = 0; i < VP_COUNT(routes); i++) {
        bool leads_there = !files->imported.open || i == VP_COUNT(routes) - 1;
        if (fd < 0 && leads_there && (fd = vp_open_regular(routes[i], status)) >= 0 &&
            !is_the_mapped_file(fd, status, map))
            vp_fd_drop(&fd);
        free(routes[i]);
    }
    return fd < 0 && !files->imported.open && vp_starts_with(path, "/memfd:")
               ? open_by_descriptor(tid, map, path, status)
               : fd;
}

static bool still_serves(const struct vp_file *file, const struct vp_mapping *map, const char *path)
{
    if (strcmp(vp_object_image(file->object)->path, path) != 0 ||
        !vp_build_id_equal(&file->build_id, &map->build_id) || file->device != map->device ||
        file->inode != map->inode || file->generation != map->generation)
        return false;
    struct stat now;
    return file->fd < 0 || (fstat(file->fd, &now) == 0 && now.st_mtim.tv_sec == file->modified.tv_sec &&
                            now.st_mtim.tv_nsec == file->modified.tv_nsec);
}

static void destroy(struct vp_file *file)
{
    vp_object_free(file->object);
    free(file->content);
    free(file);
}

/* It can no longer be found, and goes with its last user. */
static void retire(struct vp_files *files, struct vp_file *file)
{
    vp_map_remove(&files->by_key, file->key);
    if (file->users == 0) {
        files->unused--;
        destroy(file);
    }
}

static struct vp_file *new_file(const struct vp_files *files, const struct vp_mapping *map, const char *path,
                                int fd, const struct stat *status)
{
    struct vp_file *file = vp_new(struct vp_file);
    const struct vp_file_finder *copies =
        files->imported.open ? &files->imported : &(struct vp_file_finder){open_copy, file};
    *file = (struct vp_file){.readable = fd >= 0 || map->content,
                             .build_id = map->build_id,
                             .device = map->device,
                             .inode = map->inode,
                             .generation = map->generation,
                             .fd = fd,
                             .modified = status->st_mtim};
    if (map->content) {
        file->content = memcpy(vp_alloc((size_t)map->length, 1), map->content, (size_t)map->length);
        file->object =
            vp_object_from_bytes(path, vp_bytes_of_memory(file->content, (size_t)map->length), copies);
    } else {
        file->object = vp_object_from_fd(path, fd, copies);
    }
    if (!file->readable)
        vp_object_image(file->object)->build_id = map->build_id;
    return file;
}

static bool is_anonymous(const struct vp_mapping *map)
{
    return !map->content &&
           (map->path[0] != '/' || vp_starts_with(map->path, "//anon") ||
            vp_starts_with(map->path, "/dev/zero") || vp_starts_with(map->path, "/anon_hugepage"));
}

struct vp_file *vp_files_get(struct vp_files *files, uint32_t tid, const struct vp_mapping *map)
{
    if (is_anonymous(map))
        return NULL;
    VP_FREED char *path = vp_strdup(map->path);
    if (vp_ends_with(path, " (deleted)"))
        path[strlen(path) - strlen(" (deleted)")] = 0;
    uint64_t key = vp_hash_mix(vp_hash_bytes(path, strlen(path)),
                               vp_hash_bytes(map->build_id.bytes, map->build_id.length));
    key = vp_hash_mix(key, map->content ? vp_hash_bytes(map->content, VP_MIN((size_t)map->length, 64u))
                                        : map->inode);
    struct vp_file *file = vp_map_get_pointer(&files->by_key, key);
    bool serves = file && still_serves(file, map, path);
    struct stat status = {0};
    /* What one process would not let us open, the next may. */
    int fd = map->content || (serves && file->readable) ? -1 : open_mapped(files, tid, map, path, &status);
    if (serves && fd < 0) {
        files->unused -= file->users == 0;
    } else {
        if (file)
            retire(files, file);
        file = new_file(files, map, path, fd, &status);
        file->key = key;
        vp_map_put_pointer(&files->by_key, key, file);
    }
    file->users++;
    file->tid = tid;
    return file;
}

bool vp_file_holds_generated_code(const struct vp_file *file)
{
    const char *path = vp_object_image(file->object)->path;
    if (file->readable)
        return !vp_object_elf(file->object);
    return file->build_id.length == 0 && (vp_starts_with(path, "/memfd:") || vp_starts_with(path, "/SYSV") ||
                                          vp_starts_with(path, "/dev/shm/"));
}

void vp_files_release(struct vp_files *files, struct vp_file *file)
{
    if (!file || --file->users > 0)
        return;
    if (vp_map_get_pointer(&files->by_key, file->key) != file) {
        destroy(file);
        return;
    }
    file->last_used = ++files->clock;
    if (++files->unused <= MAX_UNUSED)
        return;
    struct vp_file *oldest = file;
    size_t position = 0;
    for (struct vp_file *other; (other = vp_map_next_pointer(&files->by_key, &position));)
        if (other->users == 0 && other->last_used < oldest->last_used)
            oldest = other;
    retire(files, oldest);
}

void vp_files_free(struct vp_files *files)
{
    size_t position = 0;
    for (struct vp_file *file; (file = vp_map_next_pointer(&files->by_key, &position));)
        destroy(file);
    vp_map_free(&files->by_key);
}
