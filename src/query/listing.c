#include "query/listing.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "object/demangle/demangle.h"
#include "object/disassemble.h"
#include "object/kernel_file.h"
#include "query/naming.h"
#include "unwind/arch.h"

enum { MAX_COPIES = 16, MAX_CODE = 4 << 20, MAX_SOURCE = 64 << 20, MAX_LINE_TEXT = 400, NEARBY_LINES = 2 };
/* Code may jump past a prefix, or have data in it; more samples than this between instructions is other code.
 */
enum { MISFIT_PERCENT = 10 };

struct builder {
    struct vp_listing *listing;
    struct vp_labels *labels;
    const struct vp_listing_options *options;
    const struct vp_frame *frame;
    uint64_t start, built; /* start: as frames have it */
    struct vp_code_copy code;
    bool as_built; /* it is from a kernel's file */
    struct vp_buffer bytes;
    struct vp_search search; /* for the frame's image */
    struct vp_file_finder finder;
    struct vp_object *object;
    struct vp_lines *lines;
    struct vp_kernel_function *in_kernel;
    struct vp_map known_starts; /* to the label of a function that the profile has */
    VP_VEC(const char *) paths; /* by line, as they are on disk */
    struct vp_intern path_texts;
};

struct vp_found vp_find_recorded_file(const struct vp_profile *profile, const struct vp_image *image,
                                      const struct vp_search *search, uint64_t *built)
{
    *built = profile->start_realtime ? profile->start_realtime : UINT64_MAX;
    struct vp_search own = vp_search_for(profile, image, search);
    for (unsigned attempt = 0; attempt < MAX_COPIES; attempt++) {
        struct vp_found found = vp_search_find(&own, image, attempt);
        VP_CLOSED int fd = found.fd;
        struct stat status;
        if (fd < 0 || fstat(fd, &status) != 0)
            break;
        VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
        if (vp_elf_open_fd(&elf, fd) && vp_elf_holds_code(&elf)) {
            *built = VP_MIN(*built,
                            (uint64_t)status.st_mtim.tv_sec * VP_SECOND + (uint64_t)status.st_mtim.tv_nsec);
            return (struct vp_found){vp_fd_move(&fd), found.from_guest};
        }
    }
    return (struct vp_found){.fd = -1};
}

int vp_open_recorded_file(const struct vp_profile *profile, const struct vp_image *image,
                          const struct vp_search *search, uint64_t *built)
{
    return vp_find_recorded_file(profile, image, search, built).fd;
}

static void take_from_file(struct builder *builder)
{
    const struct vp_image *image = builder->frame->image;
    const struct vp_search *search = builder->options->sources.search;
    int fd = vp_open_recorded_file(builder->labels->profile, image, search, &builder->built);
    if (fd < 0)
        return;
    builder->search = vp_search_for(builder->labels->profile, image, search);
    builder->finder = (struct vp_file_finder){.open = vp_search_open, .context = &builder->search};
    builder->object = vp_object_from_fd(image->path, fd, &builder->finder);
    builder->lines = vp_lines_open(image, &builder->search);
    const struct vp_elf *elf = vp_object_elf(builder->object);
    struct vp_frame there = {0};
    vp_object_name(builder->object, builder->frame->address, &there);
    if (!elf || !vp_elf_address_of(elf, builder->start, &builder->listing->address) ||
        !vp_frame_has_start(&there) || there.symbol_offset != builder->frame->symbol_offset ||
        there.symbol_size > MAX_CODE ||
        !vp_object_read(builder->object, builder->start, vp_buffer_room(&builder->bytes, there.symbol_size),
                        there.symbol_size))
        return;
    builder->code = (struct vp_code_copy){builder->bytes.at, there.symbol_size, elf->abi};
    builder->listing->origin = "the file with the recorded build id";
}

static void take_from_profile(struct builder *builder)
{
    const struct vp_profile *profile = builder->labels->profile;
    bool differ = false;
    VP_EACH (held, &profile->code) {
        if (!vp_hot_function_holds(profile, builder->listing->function, held->frame, held->pid))
            continue;
        differ |= builder->code.length > 0 && builder->code.bytes != held->copy.bytes;
        builder->code = held->copy;
        builder->listing->origin = "memory, copied while recording";
    }
    if (differ)
        vp_vec_push(&builder->listing->warnings,
                    "the code changed while it was recorded; this is its last copy");
}

static bool explain_no_code(const struct builder *builder, struct vp_err *err)
{
    const struct vp_image *image = builder->frame->image;
    if (!image)
        return vp_fail(err, VP_E_GONE, "annotate a recording or a perf.data file",
                       "the profile has its name alone");
    char id[2 * VP_MAX_BUILD_ID + 1];
    vp_hex(id, image->build_id.bytes, image->build_id.length);
    static const char remedy[] = "give --symbols DIR with the file that was recorded, or set DEBUGINFOD_URLS";
    const struct vp_profile *profile = builder->labels->profile;
    if (builder->object)
        return vp_fail(err, VP_E_GONE, "give --symbols DIR with its debug file",
                       "%s has no symbol to say where it ends", image->path);
    if (image->kind == VP_IMAGE_FILE && image->build_id.length > 0)
        return vp_fail(err, VP_E_GONE, remedy, "%s %s (build id %s)", image->path,
                       access(image->path, F_OK) != 0 ? "is not here"
                       : vp_machine_is_guest(&profile->machines.at[builder->frame->machine])
                           ? "of this machine is not the guest's"
                           : "has changed since it was recorded",
                       id);
    if (image->kind == VP_IMAGE_KERNEL)
        return vp_fail(
            err, VP_E_GONE,
            "give --symbols DIR with its vmlinux or module; a recording by root copies the code of each "
            "function that has four samples, where there is a /proc/kcore",
            "its code is not in the profile, and no file for %s%s%s is here", image->path,
            *id ? " with build id " : "", id);
    return vp_fail(err, VP_E_GONE,
                   "a recording copies a function at its fourth sample, if it has a name by then and its "
                   "process still runs",
                   "its code is not in the profile, and %s has no build id to know a file by", image->path);
}

static bool find_code(struct builder *builder, struct vp_err *err)
{
    const struct vp_image *image = builder->frame->image;
    if (!vp_frame_has_start(builder->frame))
        return vp_fail(err, VP_E_GONE, "give --symbols DIR with the debug file, or see report --sort address",
                       "with no symbol, its code has no known start");
    builder->listing->address = builder->start;
    if (image && image->kind == VP_IMAGE_FILE)
        take_from_file(builder);
    if (builder->code.length == 0)
        take_from_profile(builder);
    if (image && image->kind == VP_IMAGE_KERNEL)
        builder->in_kernel = vp_kernel_function_open(builder->frame, builder->options->sources.search);
    if (builder->code.length == 0 && builder->in_kernel) {
        builder->as_built = true;
        builder->code = vp_kernel_function_code(builder->in_kernel);
        builder->listing->origin =
            "the file with the recorded build id, without the kernel's run-time patches";
    }
    return (builder->code.length > 0 && builder->code.length <= MAX_CODE) || explain_no_code(builder, err);
}

static void list_known_starts(struct builder *builder)
{
    const struct vp_profile *profile = builder->labels->profile;
    const struct vp_image *own = builder->frame->image;
    for (uint32_t i = 0; i < profile->frames.count; i++) {
        const struct vp_frame *frame = &profile->frames.at[i];
        if (vp_frame_has_start(frame) && frame->image && frame->machine == builder->frame->machine &&
            (frame->image == own || (own && own->kind == VP_IMAGE_KERNEL && frame->image->kind == own->kind)))
            vp_map_put(&builder->known_starts, frame->address - frame->symbol_offset, i + UINT64_C(1));
    }
}

/* objdump knows no names, and gives a call or jump as a bare address. */
static const char *with_target(struct builder *builder, const struct vp_decoded *instruction,
                               uint64_t next_offset)
{
    const char *text = instruction->text;
    const char *operand = strrchr(text, ' ');
    char *end = NULL;
    uint64_t target = operand && vp_starts_with(operand, " 0x") ? strtoull(operand, &end, 16) : 0;
    if (!end || *end || !vp_arch_of(builder->code.abi)->objdump.is_branch(text))
        return vp_label(builder->labels, "%s", text);
    uint64_t offset = target - builder->listing->address,
             known = vp_map_get(&builder->known_starts, builder->start + offset);
    struct vp_frame there = {0};
    /* A module's file has no target until it is linked into the kernel. */
    if ((offset == next_offset || offset == instruction->offset) && builder->as_built)
        return vp_label(builder->labels, "%.*s (set when loaded)", (int)(operand - text), text);
    if (offset < builder->code.length)
        return vp_label(builder->labels, "%.*s +0x%" PRIx64, (int)(operand - text), text, offset);
    if (builder->object && !known)
        vp_object_name(builder->object, builder->start + offset, &there);
    VP_FREED char *demangled = there.symbol ? vp_demangle(there.symbol) : NULL;
    const char *name = known       ? vp_frame_label(builder->labels, (uint32_t)known - 1, VP_KEY_SYMBOL)
                       : demangled ? demangled
                                   : there.symbol;
    if (!name)
        return vp_label(builder->labels, "%s", text);
    return vp_label(builder->labels, there.symbol_offset ? "%.*s %s+0x%x" : "%.*s %s", (int)(operand - text),
                    text, name, there.symbol_offset);
}

static bool decode(struct builder *builder, struct vp_err *err)
{
    VP_FREED vp_decoded_list decoded = {0};
    bool ok =
        vp_disassemble(&builder->code, builder->listing->address, builder->options->intel, &decoded, err);
    list_known_starts(builder);
    VP_EACH (each, &decoded) {
        uint64_t next_offset = each + 1 < decoded.at + decoded.count ? each[1].offset : builder->code.length;
        vp_vec_push(&builder->listing->instructions,
                    (struct vp_instruction){each->offset, .text = with_target(builder, each, next_offset)});
        free(each->text);
    }
    return ok;
}

static struct vp_instruction *instruction_at(const struct vp_listing *listing, uint64_t offset)
{
    return &listing->instructions.at[vp_vec_upper_bound(&listing->instructions, offset) - 1];
}

static bool place_samples(struct builder *builder, struct vp_err *err)
{
    const struct vp_hot_function *function = builder->listing->function;
    double misfits = 0;
    VP_EACH (spot, &function->spots) {
        struct vp_instruction *instruction = instruction_at(builder->listing, spot->offset);
        instruction->self += spot->self;
        instruction->calls += spot->calls;
        misfits += instruction->offset == spot->offset ? 0 : spot->self;
    }
    if (misfits > function->self / MISFIT_PERCENT)
        return vp_fail(
            err, VP_E_CORRUPT, "see report --sort address",
            "%" PRIu64
            " of its samples fall between the instructions of the code at hand, so that is not what ran",
            vp_round(misfits));
    if (misfits > 0)
        vp_vec_push(&builder->listing->warnings,
                    vp_label(builder->labels,
                             "%" PRIu64 " samples fall within an instruction, and are counted with it",
                             vp_round(misfits)));
    return true;
}

static uint32_t line_index(struct builder *builder, struct vp_map *known, const struct vp_line *line)
{
    VP_FREED char *path = vp_source_path(line);
    uint32_t file = vp_intern(&builder->path_texts, path, strlen(path), NULL);
    uint64_t key = (uint64_t)file << 32 | (uint32_t)line->number;
    if (!vp_map_get(known, key)) {
        vp_vec_push(&builder->listing->lines, (struct vp_source_line){vp_label(builder->labels, "%s", path),
                                                                      .number = (uint32_t)line->number});
        vp_vec_push(&builder->paths, vp_intern_at(&builder->path_texts, file));
        vp_map_put(known, key, builder->paths.count);
    }
    return (uint32_t)vp_map_get(known, key);
}

static void find_lines(struct builder *builder)
{
    struct vp_listing *listing = builder->listing;
    const struct vp_profile *profile = builder->labels->profile;
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    VP_EACH (instruction, &listing->instructions) {
        struct vp_line line;
        if ((builder->lines && vp_lines_find(builder->lines, builder->start + instruction->offset, &line)) ||
            (builder->in_kernel && vp_kernel_function_line(builder->in_kernel, instruction->offset, &line)))
            instruction->line = line_index(builder, &known, &line);
    }
    /* A JIT compiler's lines are recorded for the sampled places alone. */
    VP_EACH (spot, &listing->function->spots) {
        const struct vp_profile_line *given =
            spot->frame < profile->lines.count ? &profile->lines.at[spot->frame] : NULL;
        if (given && given->file && !builder->lines)
            instruction_at(listing, spot->offset)->line =
                line_index(builder, &known, &(struct vp_line){given->file, (int)given->number, NULL});
    }
    VP_EACH (instruction, &listing->instructions) {
        if (instruction->line) {
            listing->lines.at[instruction->line - 1].self += instruction->self;
            listing->lines.at[instruction->line - 1].calls += instruction->calls;
        }
    }
}

/* A runtime's function has no instructions: it is shown as its sampled lines, and those around them. */
static void list_source_lines(struct builder *builder)
{
    struct vp_listing *listing = builder->listing;
    const char *path = builder->frame->image->path;
    VP_SCOPED(vp_map_free) struct vp_map known = {0};
    listing->origin = "its source";
    VP_EACH (spot, &listing->function->spots) {
        uint32_t number = (uint32_t)VP_MIN(spot->offset, (uint64_t)INT32_MAX - NEARBY_LINES);
        for (uint32_t near = VP_MAX(number, NEARBY_LINES + 1u) - NEARBY_LINES;
             number && near <= number + NEARBY_LINES; near++)
            line_index(builder, &known, &(struct vp_line){path, (int)near, NULL});
        uint32_t index = line_index(builder, &known, &(struct vp_line){path, (int)number, NULL});
        listing->lines.at[index - 1].self += spot->self;
        listing->lines.at[index - 1].calls += spot->calls;
    }
}

static const char *line_label(struct vp_labels *labels, const char *line, bool indented)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    for (; (*line == ' ' || *line == '\t') && text.count < MAX_LINE_TEXT; line++)
        vp_buffer_put(&text, "    ", !indented ? 0 : *line == ' ' ? 1 : 4);
    for (; *line && text.count < MAX_LINE_TEXT; line++)
        if (*line != ' ' || line[1] != ' ')
            vp_buffer_le(&text, *line == '\t' ? ' ' : (uint8_t)*line, 1);
    return vp_label(labels, "%s", vp_buffer_text(&text));
}

static void read_source(struct builder *builder, const char *path)
{
    struct vp_listing *listing = builder->listing;
    static const char *const lacks[] = {
        [VP_SOURCE_ABSENT] = "is not here",
        [VP_SOURCE_CHANGED] = "has changed since the build, and is not shown",
        [VP_SOURCE_WITHHELD] = "is private or behind another user's symlink, and is not shown",
        [VP_SOURCE_OF_GUEST] = "is a path in the guest",
    };
    enum vp_source_lack lack;
    bool sampled = false, is_script = vp_frame_is_in_source(builder->frame);
    bool of_guest = is_script
                        ? vp_machine_is_guest(&builder->labels->profile->machines.at[builder->frame->machine])
                        : vp_lines_are_from_guest(builder->lines);
    VP_CLOSED int fd = vp_source_open(&builder->options->sources, path, builder->built, of_guest, &lack);
    VP_SCOPED(vp_buffer_free) struct vp_buffer content = {0};
    while (fd >= 0 && content.count < MAX_SOURCE && vp_read_some(fd, &content, VP_MIB) > 0) {
    }
    VP_FREED VP_VEC(const char *) texts = {0};
    for (char *rest = vp_buffer_text(&content), *text; (text = vp_next_line(&rest));)
        vp_vec_push(&texts, text);
    for (size_t i = 0; i < listing->lines.count; i++) {
        struct vp_source_line *line = &listing->lines.at[i];
        sampled |= builder->paths.at[i] == path && line->self + line->calls > 0;
        if (builder->paths.at[i] == path && line->number - 1 < texts.count)
            line->text = line_label(builder->labels, texts.at[line->number - 1], is_script);
    }
    if (fd < 0 && sampled)
        vp_vec_push(&listing->warnings,
                    vp_label(builder->labels, "%s %s; give --source DIR with the version that was built",
                             path, lacks[lack]));
}

bool vp_listing_build(struct vp_listing *listing, struct vp_labels *labels,
                      const struct vp_hot_function *function, const struct vp_listing_options *options,
                      struct vp_err *err)
{
    const struct vp_frame *frame = &labels->profile->frames.at[function->frame];
    struct builder builder = {listing, labels, options, frame,
                              .start = frame->address - frame->symbol_offset};
    builder.built = labels->profile->start_realtime ? labels->profile->start_realtime : UINT64_MAX;
    listing->function = function;
    bool is_script = vp_frame_is_in_source(frame) && frame->symbol;
    bool ok =
        is_script || (find_code(&builder, err) && decode(&builder, err) && place_samples(&builder, err));
    if (ok)
        (is_script ? list_source_lines : find_lines)(&builder);
    VP_EACH (path, &builder.path_texts.keys)
        read_source(&builder, path->bytes);
    if (is_script)
        vp_vec_filter(line, &listing->lines, line->text || line->self + line->calls > 0);
    vp_object_free(builder.object);
    vp_lines_free(builder.lines);
    vp_kernel_function_free(builder.in_kernel);
    vp_buffer_free(&builder.bytes);
    vp_map_free(&builder.known_starts);
    vp_vec_free(&builder.paths);
    vp_intern_free(&builder.path_texts);
    return ok;
}

void vp_listing_free(struct vp_listing *listing)
{
    vp_vec_free(&listing->instructions);
    vp_vec_free(&listing->lines);
    vp_vec_free(&listing->warnings);
}
