/* Finds the addresses as linked, and the source lines, of a model's symbols. */
#include "base/file.h"
#include "compat/oprofile/model.h"
#include "object/kernel_file.h"
#include "query/listing.h"
#include "query/naming.h"

enum { NAMED_HERE = 1, NAMED_BY_GUEST = 2 };

struct binary {
    const struct vp_image *image;
    struct vp_elf elf;
    int fd;
    struct vp_lines *lines;
};

static const struct vp_profile *sorted_profile;

static uint64_t serial_of(const struct op_symbol *symbol)
{
    const struct vp_image *image = sorted_profile->frames.at[symbol->frame].image;
    return image ? image->serial : UINT64_MAX;
}

static int by_image(const void *left, const void *right)
{
    return VP_COMPARE(serial_of(*(struct op_symbol *const *)left),
                      serial_of(*(struct op_symbol *const *)right));
}

static void open_binary(struct binary *binary, const struct vp_image *image, const struct op_samples *samples,
                        bool with_lines)
{
    vp_elf_close(&binary->elf);
    vp_fd_drop(&binary->fd);
    vp_lines_free(binary->lines);
    *binary = (struct binary){.image = image, .fd = -1};
    if (!image || image->kind != VP_IMAGE_FILE)
        return;
    binary->fd = vp_open_recorded_file(&samples->profile, image, &samples->search, &(uint64_t){0});
    vp_elf_open_fd(&binary->elf, binary->fd);
    binary->lines = with_lines ? vp_profile_lines(&samples->profile, image, &samples->search) : NULL;
}

static struct vp_profile_line find_line(struct op_model *model, const struct binary *binary,
                                        struct vp_kernel_function *in_kernel, uint64_t address,
                                        uint64_t start)
{
    struct vp_line line;
    if (!(binary->lines && vp_lines_find(binary->lines, address, &line)) &&
        !(in_kernel && vp_kernel_function_line(in_kernel, address - start, &line)))
        return (struct vp_profile_line){0};
    VP_FREED char *path = vp_source_path(&line);
    const char *kept = vp_intern_string(&model->samples.profile.strings, path);
    uint64_t origin = vp_lines_are_from_guest(binary->lines) ? NAMED_BY_GUEST : NAMED_HERE;
    vp_map_put(&model->path_origins, (uintptr_t)kept,
               vp_map_get(&model->path_origins, (uintptr_t)kept) | origin);
    return (struct vp_profile_line){kept, (uint32_t)line.number};
}

bool op_path_is_from_guest(const struct op_model *model, const char *path)
{
    return vp_map_get(&model->path_origins, (uintptr_t)path) == NAMED_BY_GUEST;
}

static void locate(struct op_model *model, struct op_symbol *symbol, const struct binary *binary,
                   bool with_lines)
{
    const struct vp_profile *profile = &model->samples.profile;
    const struct vp_frame *frame = &profile->frames.at[symbol->frame];
    uint64_t start = frame->address - frame->symbol_offset, linked = frame->address;
    vp_elf_address_of(&binary->elf, frame->address, &linked);
    symbol->to_vma = linked - frame->address;
    symbol->vma = frame->symbol ? start + symbol->to_vma : 0;
    bool of_kernel = with_lines && frame->symbol && frame->image && frame->image->kind == VP_IMAGE_KERNEL;
    struct vp_kernel_function *in_kernel =
        of_kernel ? vp_kernel_function_open(frame, &model->samples.search) : NULL;
    struct vp_profile_line first =
        frame->symbol ? find_line(model, binary, in_kernel, start, start) : (struct vp_profile_line){0};
    VP_EACH (place, &symbol->addresses) {
        bool stored = place->frame < profile->lines.count && profile->lines.at[place->frame].file;
        model->lines[place->frame] = stored ? profile->lines.at[place->frame]
                                            : find_line(model, binary, in_kernel, place->address, start);
        first = stored && !first.file ? model->lines[place->frame] : first;
    }
    symbol->file = first.file;
    symbol->line = first.number;
    if (in_kernel)
        vp_kernel_function_free(in_kernel);
}

void op_model_locate(struct op_model *model, bool with_lines)
{
    struct binary binary = {.fd = -1};
    sorted_profile = &model->samples.profile;
    model->lines = vp_alloc(sorted_profile->frames.count, sizeof *model->lines);
    vp_vec_sort(&model->symbols, by_image);
    VP_EACH (symbol, &model->symbols) {
        const struct vp_image *image = sorted_profile->frames.at[(*symbol)->frame].image;
        if (image != binary.image)
            open_binary(&binary, image, &model->samples, with_lines);
        locate(model, *symbol, &binary, with_lines);
    }
    open_binary(&binary, NULL, &model->samples, false);
}
