#include "process/build.h"

static void read_exports(struct vp_file *file, const char *prefixes, bool also_local, struct vp_exports *out)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    if (file->object)
        vp_exports_encode(&bytes, vp_object_elf(file->object), prefixes, also_local);
    vp_exports_decode(out, file->object
                               ? vp_cursor_on(bytes.at, bytes.count)
                               : vp_parser_exports(file->parser, &file->parsed, prefixes, also_local));
}

static const struct vp_runtime *recognise(struct vp_file *file)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer markers = {0};
    VP_SCOPED(vp_exports_free) struct vp_exports found = {0};
    for (const struct vp_runtime *const *runtime = vp_runtimes; *runtime; runtime++) {
        vp_buffer_put(&markers, " ", markers.count > 0);
        vp_buffer_put(&markers, (*runtime)->marker, strlen((*runtime)->marker));
    }
    read_exports(file, vp_buffer_text(&markers), false, &found);
    for (const struct vp_runtime *const *runtime = vp_runtimes; *runtime; runtime++)
        if (vp_exports_find(&found, (*runtime)->marker))
            return *runtime;
    return NULL;
}

static bool read_file(void *file, uint64_t offset, void *out, size_t count)
{
    return vp_file_read(file, offset, out, count);
}

static void free_build(struct vp_build *build)
{
    if (build->opened)
        build->runtime->close(build->opened);
    vp_exports_free(&build->binary.exports);
    free(build);
}

struct vp_build *vp_build_of(struct vp_file *file)
{
    /* A guest's file gets a new serial when more of it is at hand. */
    if (file->build || file->searched_as == file->image.serial || !file->is_elf)
        return file->build;
    file->searched_as = file->image.serial;
    file->free_build = free_build;
    const struct vp_runtime *runtime = recognise(file);
    if (!runtime)
        return NULL;
    struct vp_build *build = vp_new(struct vp_build);
    *build = (struct vp_build){runtime, .binary = {.file = {read_file, file, UINT64_MAX}, .abi = file->abi}};
    read_exports(file, runtime->symbols, true, &build->binary.exports);
    build->opened = runtime->open(&build->binary, build->version);
    if (build->opened || !file->object || !vp_object_missed_bytes(file->object))
        return file->build = build;
    free_build(build);
    return NULL;
}
