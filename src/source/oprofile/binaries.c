#include "source/oprofile/binaries.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "guest/systems.h"
#include "object/symbols.h"

enum { MAX_SEARCHED = 1 << 20 };

struct vp_op_binary {
    struct vp_image image;
    uint8_t mode, why_unnamed;
    struct vp_file_finder finder;
    struct vp_object *object;  /* of a program, which is known by offsets in the file */
    struct vp_symbols symbols; /* of anything else, which is known by addresses */
    uint64_t text;
};

static bool is_named(const char *file, const char *name)
{
    for (; *name; file++, name++)
        if (*file != *name && !(*name == '_' && *file == '-'))
            return false;
    return !*file || strcmp(file, ".ko") == 0 || strcmp(file, ".ko.debug") == 0;
}

static int search_tree(const char *folder, const char *name, struct stat *status)
{
    FTS *tree = vp_tree_open((char *[]){(char *)folder, NULL}, FTS_COMFOLLOW | FTS_NOSTAT, NULL);
    int fd = -1;
    const FTSENT *entry;
    for (size_t seen = 0; fd < 0 && seen < MAX_SEARCHED && (entry = vp_tree_next(tree)); seen++)
        if (is_named(entry->fts_name, name))
            fd = vp_open_regular(entry->fts_path, status);
    if (tree)
        fts_close(tree);
    return fd;
}

static int open_binary(const struct vp_op_places *places, const struct vp_op_image *image,
                       struct stat *status)
{
    /* A passive domain's kernel and the hypervisor were linked from /boot. */
    VP_FREED char *path = vp_format("%s%s", image->kind == VP_OP_KERNEL ? "/boot" : "", image->name);
    int fd = places->root ? vp_open_regular_under(places->root, path, status) : vp_open_regular(path, status);
    for (size_t i = 0; fd < 0 && i < places->search->folder_count; i++)
        fd = search_tree(places->search->folders[i], vp_base_name(image->name), status);
    return fd;
}

struct collector {
    struct vp_op_binary *binary;
    const struct vp_elf *elf;
};

/* Each section of a module starts at 0, and its samples count from .text. */
static void collect_in_text(void *context, const struct vp_elf_symbol *symbol)
{
    const struct collector *collector = context;
    const struct vp_elf *elf = collector->elf;
    if (symbol->type == STT_FUNC && symbol->section < elf->sections.count &&
        strcmp(elf->sections.at[symbol->section].name, ".text") == 0)
        vp_symbols_add(&collector->binary->symbols,
                       (struct vp_symbol){symbol->address, symbol->name, (uint32_t)symbol->size, .rank = 1});
}

static void read_symbols(struct vp_op_binary *binary, int fd)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    if (!vp_elf_open_fd(&elf, fd))
        return;
    const struct vp_elf_section *text = vp_elf_section(&elf, ".text");
    binary->text = text && binary->image.kind == VP_IMAGE_KERNEL ? text->address : 0;
    binary->image.build_id = elf.build_id;
    binary->why_unnamed = VP_UNNAMED_NO_SYMBOL;
    if (elf.type == ET_REL && binary->image.kind == VP_IMAGE_KERNEL)
        vp_elf_visit_symbols(&elf, SHT_SYMTAB, collect_in_text, &(struct collector){binary, &elf});
    else
        vp_symbols_add_elf(&binary->symbols, &elf, SHT_SYMTAB);
    vp_symbols_finish(&binary->symbols);
}

static bool has_no_file(const char *name)
{
    return strcmp(name, "/no-vmlinux") == 0 || vp_ends_with(name, "-unknown") ||
           strcmp(name, "/proc/kallsyms") == 0 ||
           (vp_starts_with(name, "/domain") &&
            (vp_ends_with(name, "-apps") || vp_ends_with(name, "-modules")));
}

static void open_file(struct vp_op_binaries *binaries, struct vp_op_binary *binary,
                      const struct vp_op_image *image, uint64_t modified)
{
    struct stat status = {0};
    VP_CLOSED int fd = open_binary(binaries->places, image, &status);
    bool changed =
        fd >= 0 && modified && image->kind == VP_OP_FILE && (uint64_t)status.st_mtim.tv_sec != modified;
    if (fd < 0 || changed) {
        vp_emit_notef(binaries->sink, 0, changed ? "put the old file back, with its time" : "",
                      changed ? "%s has changed since it was sampled, so it names nothing"
                              : "%s could not be found.",
                      image->name);
    } else if (binary->image.kind == VP_IMAGE_KERNEL) {
        read_symbols(binary, fd);
    } else {
        binary->finder =
            (struct vp_file_finder){.open = vp_search_open, .context = (void *)binaries->places->search};
        binary->object = vp_object_from_fd(image->name, vp_fd_move(&fd), &binary->finder);
    }
}

struct vp_op_binary *vp_op_binary_get(struct vp_op_binaries *binaries, const struct vp_op_image *image,
                                      bool is_kernel, uint64_t modified, const char *folder)
{
    bool anonymous = image->kind == VP_OP_ANON, added;
    VP_FREED char *path = anonymous ? vp_format("%s (tgid:%" PRIu32 " range:0x%" PRIx64 "-0x%" PRIx64 ")",
                                                image->name, image->tgid, image->start, image->end)
                                    : vp_strdup(image->name);
    uint32_t number = vp_intern(&binaries->keys, path, strlen(path), &added);
    if (!added)
        return binaries->all.at[number];
    struct vp_op_binary *binary = vp_new(struct vp_op_binary);
    vp_vec_push(&binaries->all, binary);
    const char *base = vp_base_name(path);
    binary->image = (struct vp_image){vp_image_serial(), vp_intern_at(&binaries->keys, number),
                                      .kind = anonymous   ? VP_IMAGE_GENERATED
                                              : is_kernel ? VP_IMAGE_KERNEL
                                                          : VP_IMAGE_FILE};
    binary->mode = !is_kernel || vp_ends_with(base, "-apps") ? VP_MODE_USER
                   : vp_is_hypervisor_image(base, true)      ? VP_MODE_HYPERVISOR
                                                             : VP_MODE_KERNEL;
    binary->why_unnamed = anonymous ? VP_UNNAMED_ANONYMOUS_CODE : VP_UNNAMED_NOT_IMPORTED;
    if (anonymous) {
        struct stat status;
        VP_FREED char *converted = vp_format("%s/%" PRIu32 ".jo", folder, image->tgid);
        VP_CLOSED int fd = vp_open_regular(converted, &status);
        read_symbols(binary, fd);
    } else if (!has_no_file(path)) {
        open_file(binaries, binary, image, modified);
    }
    return binary;
}

struct vp_frame vp_op_binary_frame(struct vp_op_binary *binary, uint64_t key)
{
    struct vp_frame frame = {.image = &binary->image,
                             .address = binary->text + key,
                             .mode = binary->mode,
                             .unnamed = binary->why_unnamed};
    const struct vp_symbol *symbol = vp_symbols_find(&binary->symbols, frame.address);
    if (binary->object) {
        vp_object_name(binary->object, key, &frame);
    } else if (symbol) {
        frame.symbol = symbol->name;
        frame.symbol_offset = (uint32_t)(frame.address - symbol->address);
        frame.flags = binary->image.kind == VP_IMAGE_GENERATED ? VP_FRAME_JIT : 0;
        frame.unnamed = VP_NAMED;
    }
    return frame;
}

void vp_op_binaries_free(struct vp_op_binaries *binaries)
{
    VP_EACH (binary, &binaries->all) {
        vp_object_free((*binary)->object);
        vp_symbols_free(&(*binary)->symbols);
        free(*binary);
    }
    vp_vec_free(&binaries->all);
    vp_intern_free(&binaries->keys);
}
