#include "host/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/text.h"
#include "object/search.h"

struct host_file {
    struct vp_file file;
    struct vp_build_id build_id; /* these four are as the mapping gave them */
    uint64_t device, inode, generation;
    int fd;       /* the file's own, or -1 */
    uint32_t tid; /* of its latest user, in whose root its debug file may be */
};

static int open_candidate(void *context, const struct vp_debug_link *link, unsigned attempt)
{
    const struct host_file *own = context;
    VP_FREED char *root = vp_format("/proc/%u/root", own->tid);
    struct stat theirs, ours;
    bool contained = stat(root, &theirs) == 0 && stat("/", &ours) == 0 &&
                     (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
    struct vp_search search = {
        .folders = &(const char *){root}, .folder_count = contained, .unchecked = true};
    return vp_search_open_linked(&search, &own->file.image, link, attempt);
}

/* A mapping that is being opened. */
struct opening {
    const struct vp_host_files *files;
    const struct vp_mapping *map;
    const char *path;
    uint32_t tid;
    uint64_t start; /* of a member */
};

/* Takes over the descriptor, which may be -1. */
static struct host_file *new_file(const struct opening *opening, int fd)
{
    const struct vp_mapping *map = opening->map;
    struct host_file *own = vp_new(struct host_file);
    *own = (struct host_file){
        .build_id = map->build_id, map->device, map->inode, map->generation, fd, opening->tid};
    if (opening->files->parser) {
        vp_file_from_parser(
            &own->file, opening->path, &map->build_id, opening->files->parser,
            (struct vp_parsed_file){
                .fd = fd, .start = opening->start, .open_candidate = open_candidate, .context = own});
    } else {
        struct vp_object *object =
            vp_object_from_member(opening->path, fd, opening->start, &opening->files->imported);
        if (fd < 0)
            vp_object_image(object)->build_id = map->build_id;
        vp_file_from_object(&own->file, object, fd >= 0);
    }
    own->file.start = opening->start;
    if (fd >= 0)
        fstat(fd, &own->file.opened);
    return own;
}

/* Takes over the descriptor. NULL unless it is of the mapped file. */
static struct host_file *try_file(const struct opening *opening, int fd, const struct stat *status)
{
    const struct vp_build_id *wanted = &opening->map->build_id;
    /* overlayfs and btrfs show stat another device, so only the inode is compared. */
    if (fd < 0 || (wanted->length == 0 && status->st_ino != opening->map->inode)) {
        vp_fd_drop(&fd);
        return NULL;
    }
    struct host_file *own = new_file(opening, fd);
    const struct vp_build_id *found = &own->file.image.build_id;
    if (wanted->length == 0 ||
        (found->length > 0 && memcmp(found->bytes, wanted->bytes, wanted->length) == 0))
        return own;
    vp_file_release(&own->file);
    return NULL;
}

/* A memfd has no path, but its owner may still have it open. */
static struct host_file *open_by_descriptor(const struct opening *opening)
{
    VP_FREED char *name = vp_format("/proc/%u/fd", opening->tid);
    DIR *folder = opendir(name);
    struct host_file *own = NULL;
    for (const struct dirent *entry; folder && !own && (entry = readdir(folder));) {
        char target[PATH_MAX] = "";
        struct stat status;
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
            vp_starts_with(target, opening->path))
            own = try_file(
                opening,
                vp_reopen_if_regular(openat(dirfd(folder), entry->d_name, O_PATH | O_CLOEXEC), &status),
                &status);
    }
    if (folder)
        closedir(folder);
    return own;
}

static struct host_file *open_mapped(const struct opening *opening)
{
    const struct vp_mapping *map = opening->map;
    bool lives = !opening->files->imported.open;
    if (map->content) {
        int fd = memfd_create("content", MFD_CLOEXEC);
        if (fd >= 0 && !vp_write_all(fd, map->content, (size_t)map->length))
            vp_fd_drop(&fd);
        return fd >= 0 ? new_file(opening, fd) : NULL;
    }
    /* The first needs root, and the first three need the process to be alive still. */
    char *routes[] = {
        vp_format("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, opening->tid, map->start,
                  map->start + map->length),
        vp_format("/proc/%u/root%s", opening->tid, opening->path),
        vp_format("/proc/%u/exe", opening->tid),
        vp_strdup(opening->path),
    };
    struct host_file *own = NULL;
    for (size_t i = 0; i < VP_COUNT(routes); i++) {
        struct stat status;
        if (!own && (lives || i == VP_COUNT(routes) - 1))
            own = try_file(opening, vp_open_regular(routes[i], &status), &status);
        free(routes[i]);
    }
    return !own && lives && vp_starts_with(opening->path, "/memfd:") ? open_by_descriptor(opening) : own;
}

static bool still_serves(const struct host_file *own, const struct vp_mapping *map, const char *path)
{
    return strcmp(own->file.image.path, path) == 0 && vp_build_id_equal(&own->build_id, &map->build_id) &&
           own->device == map->device && own->inode == map->inode && own->generation == map->generation &&
           (own->fd < 0 || vp_is_unchanged(own->fd, &own->file.opened));
}

static bool is_anonymous(const struct vp_mapping *map)
{
    return !map->content &&
           (map->path[0] != '/' || vp_starts_with(map->path, "//anon") ||
            vp_starts_with(map->path, "/dev/zero") || vp_starts_with(map->path, "/anon_hugepage"));
}

static struct vp_file *get_whole(struct vp_host_files *files, uint32_t tid, const struct vp_mapping *map)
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
    struct opening opening = {files, map, path, tid, 0};
    struct host_file *known = (struct host_file *)vp_files_find(&files->cache, key);
    bool serves = known && still_serves(known, map, path);
    /* What one process would not let us open, the next may. */
    struct host_file *opened = serves && known->fd >= 0 ? NULL : open_mapped(&opening);
    if (serves && !opened) {
        known->tid = tid;
        return vp_file_use(&known->file);
    }
    opened = opened ? opened : new_file(&opening, -1);
    vp_files_add(&files->cache, key, &opened->file);
    return &opened->file;
}

/* NULL unless the mapping is of an ELF file within the outer one. */
static struct vp_file *get_member(struct vp_host_files *files, uint32_t tid, const struct vp_mapping *map,
                                  struct host_file *outer)
{
    struct vp_bytes bytes = vp_bytes_of_fd(outer->fd, (uint64_t)outer->file.opened.st_size);
    uint64_t start = vp_member_start(&outer->file.members, &bytes, map->offset);
    if (start == 0)
        return NULL;
    uint64_t key = vp_hash_mix(outer->file.image.serial, start);
    struct vp_file *member = vp_file_use(vp_files_find(&files->cache, key));
    if (!member) {
        VP_FREED char *path = vp_member_path(&bytes, outer->file.image.path, start);
        member = &new_file(&(struct opening){files, &(struct vp_mapping){0}, path, tid, start},
                           fcntl(outer->fd, F_DUPFD_CLOEXEC, 0))
                      ->file;
        vp_files_add(&files->cache, key, member);
    }
    if (member->start == start && vp_file_has_code_at(member, map->offset - start))
        return member;
    vp_file_release(member);
    return NULL;
}

struct vp_file *vp_host_files_get(struct vp_host_files *files, uint32_t tid, const struct vp_mapping *map)
{
    struct vp_file *file = get_whole(files, tid, map);
    struct vp_file *member = file && file->readable && !vp_file_has_code_at(file, map->offset)
                                 ? get_member(files, tid, map, (struct host_file *)file)
                                 : NULL;
    if (member)
        vp_file_release(file);
    return member ? member : file;
}
