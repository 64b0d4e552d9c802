/* opgprof: one binary's samples and calls as gprof's gmon.out. */
#include <errno.h>

#include "base/buffer.h"
#include "base/file.h"
#include "compat/oprofile/model.h"
#include "query/listing.h"

enum { HISTOGRAM, ARC, BIN_BYTES = 2, MAX_SPAN = 1 << 28, MAX_ROUNDS = 1024 };

static unsigned word_of(const struct op_model *model, const struct op_symbol *symbol)
{
    const struct vp_image *image = model->samples.profile.frames.at[symbol->frame].image;
    VP_CLOSED int fd =
        image ? vp_open_recorded_file(&model->samples.profile, image, &model->samples.search, &(uint64_t){0})
              : -1;
    uint8_t class = 0;
    return !vp_read_at(fd, EI_CLASS, &class, 1) ? 0 : class == ELFCLASS64 ? 8 : 4;
}

static void put_bins(struct vp_buffer *out, uint64_t *bins, size_t count, uint64_t low, unsigned word)
{
    static const char unit[16] = "samples\0\0\0\0\0\0\0\0s"; /* its name and its letter */
    /* A bin has 16 bits, and gprof adds up histograms of one range. */
    for (size_t round = 0, left = 1; left > 0 && round < MAX_ROUNDS; round++) {
        vp_buffer_le(out, HISTOGRAM, 1);
        vp_buffer_le(out, low, word);
        vp_buffer_le(out, low + count * BIN_BYTES, word);
        vp_buffer_le(out, count, 4);
        vp_buffer_le(out, 1, 4);
        vp_buffer_put(out, unit, sizeof unit);
        left = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t part = VP_MIN(bins[i], (uint64_t)UINT16_MAX);
            vp_buffer_le(out, part, 2);
            left += (bins[i] -= part) > 0;
        }
    }
}

static bool put_histogram(struct vp_buffer *out, const struct op_model *model, double threshold,
                          unsigned word)
{
    uint64_t low = UINT64_MAX, high = 0;
    VP_EACH (symbol, &model->symbols) {
        VP_EACH (place, &(*symbol)->addresses) {
            low = VP_MIN(low, (place->address + (*symbol)->to_vma) / BIN_BYTES);
            high = VP_MAX(high, (place->address + (*symbol)->to_vma) / BIN_BYTES + 1);
        }
    }
    if (high - low > MAX_SPAN / BIN_BYTES)
        return false;
    VP_FREED uint64_t *bins = vp_alloc((size_t)(high - low), sizeof *bins);
    VP_EACH (symbol, &model->symbols)
        VP_EACH (place, &(*symbol)->addresses)
            bins[(place->address + (*symbol)->to_vma) / BIN_BYTES - low] +=
                op_reaches(model, (*symbol)->counts, threshold) ? place->counts[0] : 0;
    put_bins(out, bins, (size_t)(high - low), low * BIN_BYTES, word);
    return true;
}

static void put_arcs(struct vp_buffer *out, const struct op_model *model, unsigned word)
{
    const struct vp_frame *frames = model->samples.profile.frames.at;
    VP_EACH (symbol, &model->symbols) {
        VP_EACH (arc, &(*symbol)->callees) {
            vp_buffer_le(out, ARC, 1);
            vp_buffer_le(out, frames[arc->caller_frame].address + (*symbol)->to_vma, word);
            vp_buffer_le(out, frames[arc->callee_frame].address + arc->other->to_vma, word);
            vp_buffer_le(out, VP_MIN(arc->counts[0], (uint64_t)UINT32_MAX), 4);
        }
    }
}

static int write_file(struct op_model *model, double threshold, const char *path)
{
    const struct op_symbol *first = model->symbols.at[0];
    VP_EACH (symbol, &model->symbols)
        if ((*symbol)->image != first->image)
            return op_error("specify exactly one binary to process: there are %s and %s", first->image,
                            (*symbol)->image);
    if (model->classes.count > 1)
        return op_error("specify exactly one event to process, with event:");
    unsigned word = word_of(model, first);
    if (!word)
        return op_error("%s could not be found, or has changed since it was sampled; give its folder to -p",
                        first->image);
    op_model_locate(model, false);
    VP_SCOPED(vp_buffer_free) struct vp_buffer out = {0};
    vp_buffer_put(&out, (char[20]){"gmon\1"}, 20);
    if (!put_histogram(&out, model, threshold, word))
        return op_error("its samples span more than 256 MiB");
    put_arcs(&out, model, word);
    struct vp_output output;
    struct vp_err err;
    if (!vp_output_open(&output, path, (struct vp_output_style){0666, .binary = true, .whole = true}, &err))
        return op_print_error(&err);
    fwrite(out.at, 1, out.count, vp_output_stream(&output));
    return vp_output_close(&output, &err) ? 0 : op_print_error(&err);
}

int op_gprof_main(int argc, char **argv)
{
    static const struct option known[] = {
        OP_SHARED_OPTIONS, {"output-filename", 1, 0, 'o'}, {"threshold", 1, 0, 't'}, {0}};
    static struct op_options options;
    static struct op_model model;
    const char *path = "gmon.out";
    int status = -1;
    for (int letter;
         status < 0 && (letter = op_next_option(argc, argv, OP_SHARED_LETTERS "o:t:", known)) != -1;) {
        path = letter == 'o' ? optarg : path;
        status = letter == 'o' ? -1 : op_take_option(&options, letter);
    }
    if (status >= 0 || (status = op_take_specification(&options, argv + optind, false)) >= 0)
        return status;
    /* The binary's own code, whichever application ran it. */
    op_words *tags = options.specs[0].values;
    for (enum op_tag tag = OP_TAG_IMAGE; tag <= OP_TAG_BINARY; tag += OP_TAG_BINARY - OP_TAG_IMAGE) {
        VP_EACH (binary, &tags[tag])
            vp_vec_push(&tags[OP_TAG_LIB_IMAGE], *binary);
        tags[tag].count = 0;
    }
    options.merge = OP_MERGE_CPU | OP_MERGE_LIB | OP_MERGE_TID | OP_MERGE_TGID | OP_MERGE_MASK;
    struct vp_err err;
    return op_model_build(&model, &options, &options.specs[0], (struct op_wishes){.arcs = true}, &err)
               ? write_file(&model, options.threshold, path)
               : op_print_error(&err);
}
