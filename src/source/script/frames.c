#include "source/script/frames.h"

#include <ctype.h>

#include "base/text.h"

enum { LONGEST_TEXT = 1 << 16, LONGEST_PATH = 4096 };

static size_t hex_digits_at(const char *text)
{
    size_t count = 0;
    while (isxdigit((unsigned char)text[count]))
        count++;
    return count;
}

bool vp_script_is_frame(const char *text)
{
    size_t digits = hex_digits_at(text);
    return digits > 0 && digits <= 16 && (text[digits] == ' ' || !text[digits]);
}

/* The parenthesis that the text's last one closes, if a space comes before it; else NULL. */
static char *opening_of_last(const char *text)
{
    size_t depth = 0;
    for (const char *at = text + strlen(text); vp_ends_with(text, ")") && --at > text;)
        if ((depth += (size_t)((*at == ')') - (*at == '('))) == 0)
            return at[-1] == ' ' ? (char *)at : NULL;
    return NULL;
}

bool vp_script_has_file(const char *text)
{
    return opening_of_last(text) || strstr(text, " (/") || strstr(text, " ([");
}

/* A symbol may have parentheses, and so may a path; registers or branches may follow. */
static char *cut_file(char *text, const struct vp_script_layout *layout)
{
    char *opening = NULL, *closing;
    for (char *at = text; (at = strstr(at, " (")); at++)
        opening = at[2] == '/' || at[2] == '[' ? at + 1 : opening;
    if (opening) {
        size_t depth = 0;
        for (closing = opening; *closing && (depth += (size_t)((*closing == '(') - (*closing == ')'))) > 0;)
            closing++;
    } else if ((layout->has_files || vp_ends_with(text, " (inlined)")) && (opening = opening_of_last(text))) {
        closing = text + strlen(text) - 1;
    } else {
        return text + strlen(text);
    }
    *opening = *closing = 0;
    return opening + 1;
}

/* Gives 0 if the text does not end in one. */
static uint64_t cut_offset(char *text)
{
    char *plus = strrchr(text, '+');
    if (!plus || plus == text || !vp_starts_with(plus, "+0x") || plus[3 + hex_digits_at(plus + 3)])
        return 0;
    *plus = 0;
    return strtoull(plus + 1, NULL, 16);
}

static bool is_region_of_process(const char *path)
{
    static const char *const starts[] = {"[vdso",  "[vsyscall", "[vectors", "[heap",
                                         "[stack", "[anon",     "[sigpage", "[uprobes"};
    for (size_t i = 0; i < VP_COUNT(starts); i++)
        if (vp_starts_with(path, starts[i]))
            return true;
    return false;
}

static void place(struct vp_summary *summary, char *path, struct vp_script_frame *out)
{
    struct vp_frame *frame = &out->frame;
    const char *base = vp_base_name(path), *module = strstr(base, ".ko");
    bool is_jit = (vp_starts_with(base, "perf-") && vp_ends_with(base, ".map")) ||
                  vp_starts_with(base, "jitted-") || strncasecmp(path, "[jit]", strlen("[jit]")) == 0;
    VP_FREED char *made =
        module && (!module[3] || module[3] == '.') ? vp_format("[%.*s]", (int)(module - base), base) : NULL;
    const char *name = made ? made : is_jit ? "[jit]" : strcmp(path, "//anon") == 0 ? "[anon]" : path;
    out->role = vp_starts_with(path, "[guest.kernel") ? VP_SCRIPT_OF_GUEST : VP_SCRIPT_CODE;
    if (vp_starts_with(path, "[kernel") || vp_starts_with(base, "vmlinux") || out->role == VP_SCRIPT_OF_GUEST)
        name = "[kernel]";
    frame->mode = name[0] == '[' && !is_jit && !is_region_of_process(name) ? VP_MODE_KERNEL : VP_MODE_USER;
    frame->flags = is_jit && frame->symbol ? VP_FRAME_JIT : 0;
    frame->image = vp_summary_image(summary, name, frame->mode, NULL);
}

static struct vp_script_frame parse(struct vp_script_frames *frames, char *text)
{
    static const char *const later_fields[] = {" ABI:", " ilen: ", " insn: "};
    char *symbol;
    struct vp_script_frame out = {.frame = {.address = strtoull(text, &symbol, 16)}};
    struct vp_frame *frame = &out.frame;
    char *path = cut_file(symbol, frames->layout);
    for (size_t i = 0; i < VP_COUNT(later_fields) && !*path; i++) {
        char *later = strstr(symbol, later_fields[i]);
        *(later ? later : path) = 0;
    }
    symbol = vp_trim(symbol);
    cut_offset(path);
    uint64_t offset = cut_offset(symbol);
    frame->symbol = *symbol && strcmp(symbol, "[unknown]") != 0 ? symbol : NULL;
    frame->symbol_offset = frame->symbol && offset <= UINT32_MAX ? (uint32_t)offset : 0;
    frame->unnamed = frame->symbol ? VP_NAMED : VP_UNNAMED_NOT_IMPORTED;
    frame->mode = frame->address >> 63 && frame->address != UINT64_MAX ? VP_MODE_KERNEL : VP_MODE_USER;
    if (strcmp(path, "[virtprof]") == 0 && vp_starts_with(symbol, "[guest ") && vp_ends_with(symbol, "]")) {
        symbol[strlen(symbol) - 1] = 0;
        frame->symbol = symbol + strlen("[guest ");
        out.role = VP_SCRIPT_GUEST;
    } else if (strcmp(path, "[virtprof]") == 0) {
        out.role = VP_SCRIPT_TRUNCATED;
    } else if (strcmp(path, "inlined") == 0) {
        out.role = VP_SCRIPT_INLINED;
    } else if (strcmp(path, "[unknown]") == 0) {
        out.role = frame->symbol || frame->mode == VP_MODE_KERNEL ? VP_SCRIPT_CODE : VP_SCRIPT_UNMAPPED;
    } else if (*path && strnlen(path, LONGEST_PATH) < LONGEST_PATH) {
        place(frames->summary, path, &out);
    }
    return out;
}

struct vp_script_frame vp_script_frame(struct vp_script_frames *frames, const char *text)
{
    size_t length = strnlen(text, LONGEST_TEXT);
    uint32_t number = vp_intern(&frames->texts, text, length, NULL);
    if (number == frames->parsed.count)
        vp_vec_push(&frames->parsed, parse(frames, vp_arena_copy(&frames->texts.arena, text, length)));
    return frames->parsed.at[number];
}

size_t vp_script_frames_bytes(const struct vp_script_frames *frames)
{
    return frames->texts.arena.total +
           frames->parsed.count * (sizeof *frames->parsed.at + 2 * sizeof(struct vp_intern_key));
}

void vp_script_frames_forget(struct vp_script_frames *frames)
{
    vp_intern_free(&frames->texts);
    vp_vec_free(&frames->parsed);
}
