#include "process/file.h"

#include "base/file.h"
#include "base/text.h"

enum { MAX_UNUSED = 192 }; /* each may keep three descriptors open */

void vp_file_replace_object(struct vp_file *file, struct vp_object *object, bool readable)
{
    const struct vp_elf *elf = vp_object_elf(object);
    vp_object_free(file->object);
    file->object = object;
    file->image = *vp_object_image(object);
    file->readable = readable;
    file->is_elf = elf != NULL;
    file->abi = elf ? elf->abi : VP_ABI_NONE;
    file->code = elf ? vp_elf_code_range(elf) : (struct vp_code_range){0};
}

void vp_file_from_object(struct vp_file *file, struct vp_object *object, bool readable)
{
    *file = (struct vp_file){.users = 1};
    vp_file_replace_object(file, object, readable);
}

void vp_file_from_parser(struct vp_file *file, const char *path, const struct vp_build_id *build_id,
                         struct vp_parser *parser, struct vp_parsed_file parsed)
{
    *file = (struct vp_file){{vp_image_serial(), vp_strdup(path), *build_id, VP_IMAGE_FILE},
                             .parser = parser,
                             .parsed = parsed,
                             .users = 1};
    file->parsed.image = &file->image;
    vp_parser_open(parser, &file->parsed);
    file->readable = parsed.fd >= 0 && file->parsed.generation != 0;
    file->is_elf = file->parsed.is_elf;
    file->abi = file->parsed.abi;
    file->code = file->parsed.code;
}

static void destroy(struct vp_file *file)
{
    if (file->build)
        file->free_build(file->build);
    if (file->parser) {
        vp_parser_close(file->parser, &file->parsed);
        vp_fd_drop(&file->parsed.fd);
        free((char *)file->image.path);
    }
    vp_object_free(file->object);
    vp_map_free(&file->members.starts);
    if (file->on_free)
        file->on_free(file);
    free(file);
}

struct vp_file *vp_file_use(struct vp_file *file)
{
    if (file && file->users++ == 0)
        file->files->unused--;
    return file;
}

void vp_file_release(struct vp_file *file)
{
    if (!file || --file->users > 0)
        return;
    if (!file->files) {
        destroy(file);
        return;
    }
    file->last_used = ++file->files->clock;
    if (++file->files->unused > MAX_UNUSED)
        vp_files_evict(file->files);
}

bool vp_file_read(const struct vp_file *file, uint64_t offset, void *out, size_t count)
{
    return file->object ? vp_object_read(file->object, offset, out, count)
                        : file->is_elf && vp_read_at(file->parsed.fd, file->start + offset, out, count) &&
                              vp_is_unchanged(file->parsed.fd, &file->opened);
}

bool vp_file_holds_generated_code(const struct vp_file *file)
{
    static const char *const shared_memory[] = {"/memfd:", "/SYSV", "/dev/shm/", "/dev/zero",
                                                "/anon_hugepage"};
    bool generated = file->readable && !file->is_elf;
    for (size_t i = 0; !file->readable && file->image.build_id.length == 0 && i < VP_COUNT(shared_memory);
         i++)
        generated |= vp_starts_with(file->image.path, shared_memory[i]);
    return generated;
}

struct vp_file *vp_files_find(const struct vp_files *files, uint64_t key)
{
    return vp_map_get_pointer(&files->by_key, key);
}

void vp_files_add(struct vp_files *files, uint64_t key, struct vp_file *file)
{
    vp_file_forget(vp_files_find(files, key));
    file->files = files;
    file->key = key;
    vp_map_put_pointer(&files->by_key, key, file);
}

void vp_file_forget(struct vp_file *file)
{
    if (!file || !file->files)
        return;
    vp_map_remove(&vp_file_use(file)->files->by_key, file->key);
    file->files = NULL;
    if (--file->users == 0)
        destroy(file);
}

bool vp_files_evict(struct vp_files *files)
{
    struct vp_file *oldest = NULL;
    size_t position = 0;
    for (struct vp_file *file; (file = vp_map_next_pointer(&files->by_key, &position));)
        if (file->users == 0 && (!oldest || file->last_used < oldest->last_used))
            oldest = file;
    vp_file_forget(oldest);
    return oldest != NULL;
}

void vp_files_free(struct vp_files *files)
{
    size_t position = 0;
    for (struct vp_file *file; (file = vp_map_next_pointer(&files->by_key, &position));)
        destroy(file);
    vp_map_free(&files->by_key);
}
