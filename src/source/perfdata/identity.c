#include "source/perfdata/identity.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/text.h"
#include "object/elf.h"
#include "unwind/arch.h"

bool vp_perfdata_may_be_local(const struct vp_perfdata_facts *facts)
{
    struct utsname system;
    return uname(&system) == 0 && (!facts->hostname || strcmp(facts->hostname, system.nodename) == 0) &&
           (!facts->release || strcmp(facts->release, system.release) == 0);
}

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

static bool has_build_id(const uint8_t *image, size_t size, const struct vp_build_id *id)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    return vp_elf_open(&elf, vp_bytes_of_memory(image, size)) && vp_build_id_equal(&elf.build_id, id);
}

static void find_vdso(const struct vp_perfdata_facts *facts, const struct vp_search *search,
                      struct vp_mapping *map, struct vp_buffer *vdso)
{
    size_t size = (size_t)map->length;
    uint8_t *image = memset(vp_buffer_room(vdso, size), 0, size);
    VP_CLOSED int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    /* perf lists the build id of its own vDSO alone, which is not that of a 32-bit program. */
    bool like_ours = (map->start <= UINT32_MAX) == (sizeof(void *) == 4);
    if (facts->arch && strcmp(facts->arch, vp_arch_of(vp_host_cpu.abi)->name) == 0 &&
        map->start <= UINT32_MAX)
        map->build_id = (struct vp_build_id){0};
    if (like_ours && vp_read_at(memory, getauxval(AT_SYSINFO_EHDR), image, size) &&
        (map->build_id.length ? has_build_id(image, size, &map->build_id)
                              : facts->release && vp_perfdata_may_be_local(facts))) {
        map->content = image;
        return;
    }
    struct vp_image wanted = {.path = map->path, .build_id = map->build_id};
    VP_CLOSED int copy = vp_search_open((void *)search, &wanted, 0);
    if (copy >= 0 && pread(copy, image, size, 0) > 0)
        map->content = image;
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

void vp_perfdata_identify(struct vp_perfdata_facts *facts, const struct vp_import_job *job,
                          struct vp_mapping *map, struct vp_buffer *vdso, struct vp_given_files *given)
{
    if (map->build_id.length == 0)
        map->build_id = vp_perfdata_build_id(facts, map->path);
    if (strcmp(map->path, "[vdso]") == 0 && map->length <= VP_MIB)
        find_vdso(facts, job->search, map, vdso);
    bool by_path = map->build_id.length == 0 && map->path[0] == '/';
    if (!by_path || !is_unchanged(map, job->feed->modified) || !vp_perfdata_may_be_local(facts))
        map->device = map->inode = map->generation = 0;
    if (!by_path || vp_starts_with(map->path, "//"))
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
