#include "source/script/lines.h"

#include "base/text.h"
#include "source/importer.h"
#include "source/script/frames.h"

enum { FRAME_END_COLUMN = 17 };

static bool has_marks(const struct vp_script_heading *heading)
{
    return heading->has_time || heading->record || *heading->event;
}

/* A tab starts a frame, unless an editor has made it spaces. */
enum vp_script_line vp_script_kind_of(char *line, const struct vp_script_position *position, char **text,
                                      struct vp_script_heading *heading)
{
    *text = line + strspn(line, " \t\x1a");
    size_t indent = (size_t)(*text - line);
    if (!**text)
        return VP_LINE_BLANK;
    if (line[0] == '#' && (!line[1] || line[1] == ' '))
        return VP_LINE_COMMENT;
    bool like_frame = vp_script_is_frame(*text);
    if (like_frame &&
        (line[0] == '\t' || (position->in_chain && indent + strcspn(*text, " ") >= FRAME_END_COLUMN)))
        return VP_LINE_FRAME;
    /* Source lines, instructions and registers have lines of their own. */
    bool is_aside = position->in_sample && !position->layout.is_squeezed &&
                    (line[0] == '|' || vp_starts_with(line, " ilen: ") || vp_starts_with(line, " insn: ") ||
                     vp_starts_with(line, " ABI:") || vp_starts_with(line, " 0x"));
    if (is_aside)
        return VP_LINE_ASIDE;
    VP_FREED char *kept = like_frame && position->in_chain ? vp_strdup(line) : NULL;
    size_t length = strlen(line);
    *heading = vp_script_parse_heading(line, &position->layout);
    if (kept && !heading->has_time && !(has_marks(heading) && heading->has_id)) {
        memcpy(line, kept, length);
        return VP_LINE_FRAME;
    }
    if (heading->has_time || heading->record || heading->frame)
        return VP_LINE_HEADING;
    return position->in_sample && indent == 2       ? VP_LINE_ASIDE
           : *heading->event || !position->in_chain ? VP_LINE_HEADING
                                                    : VP_LINE_STRAY;
}

void vp_script_advance(struct vp_script_position *position, enum vp_script_line kind,
                       const struct vp_script_heading *heading)
{
    if (kind == VP_LINE_ASIDE || kind == VP_LINE_COMMENT)
        return;
    position->in_chain =
        kind == VP_LINE_FRAME || (kind == VP_LINE_HEADING && !heading->frame && !heading->record);
    position->in_sample = kind == VP_LINE_FRAME || kind == VP_LINE_HEADING;
}

/* What the first lines show. */
struct survey {
    size_t lines, headings, with_ids, frames, with_files, samples;
    bool has_header;
};

static void see_frame(struct survey *survey, const char *text)
{
    survey->frames++;
    survey->with_files += vp_script_has_file(text);
}

static struct survey survey_lines(const uint8_t *start, size_t count, struct vp_script_layout *layout)
{
    struct survey survey = {0};
    struct vp_script_position position = {
        .layout = {.has_ids = true, .is_squeezed = !memmem(start, count, "  ", 2)}};
    for (size_t at = 0, length; at < count; at += length + 1) {
        length = vp_line_length(start + at, count - at);
        if (at + length == count && count >= VP_IMPORT_LOOK_AHEAD)
            break;
        VP_FREED char *copy = vp_format("%.*s", (int)length, start + at);
        at += at + length + 1 < count && memcmp(start + at + length, "\r\n", 2) == 0;
        survey.has_header |= vp_starts_with(copy, "# captured on");
        struct vp_script_heading heading;
        char *text;
        bool is_indented = *copy == '\t' || vp_starts_with(copy, "  ");
        enum vp_script_line kind = vp_script_kind_of(vp_without_mark(copy), &position, &text, &heading);
        survey.lines += kind != VP_LINE_BLANK && kind != VP_LINE_COMMENT;
        if (kind == VP_LINE_FRAME || (kind == VP_LINE_HEADING && heading.frame))
            see_frame(&survey, kind == VP_LINE_FRAME ? text : heading.frame);
        if (kind == VP_LINE_HEADING && (has_marks(&heading) || heading.frame || heading.has_id)) {
            survey.headings += !heading.record;
            survey.with_ids += heading.has_id && !heading.record;
        }
        /* A title and a number are no sample, and nor is a line of folded stacks. */
        survey.samples += kind == VP_LINE_HEADING
                              ? heading.frame || (heading.has_time && (heading.has_id || *heading.event))
                              : kind == VP_LINE_FRAME && (is_indented || vp_script_has_file(text));
        vp_script_advance(&position, kind, &heading);
    }
    *layout = position.layout;
    layout->has_ids = survey.with_ids * 10 >= survey.headings * 9;
    layout->has_files = survey.with_files * 10 >= survey.frames * 6;
    return survey;
}

struct vp_script_layout vp_script_layout_of(const uint8_t *start, size_t count)
{
    struct vp_script_layout layout;
    survey_lines(start, count, &layout);
    return layout;
}

bool vp_script_recognises(const uint8_t *start, size_t count)
{
    if (memchr(start, 0, count))
        return false;
    struct survey survey = survey_lines(start, count, &(struct vp_script_layout){0});
    return survey.lines > 0 ? survey.samples * 20 >= survey.lines ||
                                  (survey.samples > 0 && survey.frames * 3 >= survey.lines)
                            : survey.has_header;
}
