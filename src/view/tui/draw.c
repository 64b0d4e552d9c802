#include "view/tui/draw.h"

#include <inttypes.h>

#include "stream/standstill.h"
#include "view/tui/terminal.h"

enum { NAME_WIDTH = 14, MACHINE_WIDTH = 10, PROCESS_WIDTH = 16, IMAGE_WIDTH = 18, NARROW = 72, WIDE = 100 };

static const struct {
    enum vp_mode mode;
    enum vp_ink ink;
    char glyph;
    const char *name;
} parts[] = {
    {VP_MODE_USER, VP_INK_USER, '|', "user"},
    {VP_MODE_KERNEL, VP_INK_KERNEL, '#', "kernel"},
    {VP_MODE_HYPERVISOR, VP_INK_HYPERVISOR, '%', "hypervisor"},
    {VP_MODE_HOST, VP_INK_HYPERVISOR, '%', "host"},
    {VP_MODE_STEAL, VP_INK_STEAL, '!', "steal"},
    {VP_MODE_UNSAMPLED, VP_INK_WARNING, '?', "unsampled"},
    {VP_MODE_THROTTLED, VP_INK_STEAL, '=', "throttled"},
    {VP_MODE_HOST_BLOCKED, VP_INK_WARNING, '~', "host-blocked"},
    {VP_MODE_IOWAIT, VP_INK_PLAIN, '.', "iowait"},
};

static void draw_bar(const struct vp_machine *machine, const struct vp_load *load, attr_t look)
{
    int width = VP_MAX(COLS / 3, 8), drawn = 0;
    double scale = load->capacity > 0 ? 1 / load->capacity : 0, filled = 0;
    vp_put(look | A_BOLD, NAME_WIDTH, "%s", machine->name);
    vp_put(A_NORMAL, 0, " [");
    for (size_t i = 0; i < VP_COUNT(parts); i++)
        for (filled += scale * load->by_mode[parts[i].mode]; drawn < width && drawn + 0.5 < filled * width;
             drawn++)
            vp_put(vp_ink(parts[i].ink), 0, "%c", parts[i].glyph);
    vp_put(A_NORMAL, 0, "%*s] ", width - drawn, "");
    for (size_t i = 0; i < VP_COUNT(parts); i++)
        filled -= vp_mode_stands_still(parts[i].mode) ? scale * load->by_mode[parts[i].mode] : 0;
    if (machine->cpus && (load->seconds_per_sample > 0 || load->samples == 0))
        vp_put(A_NORMAL, 0, "%5.1f%% of %" PRIu32 " %sCPU%s ", 100 * VP_MAX(filled, 0), machine->cpus,
               vp_machine_is_guest(machine) ? "v" : "", machine->cpus == 1 ? "" : "s");
    for (size_t i = 0; i < VP_COUNT(parts); i++)
        if (load->by_mode[parts[i].mode] > 0)
            vp_put(vp_ink(parts[i].ink), 0, " %s %.0f%%", parts[i].name,
                   100 * scale * load->by_mode[parts[i].mode]);
}

static void draw_places(const struct vp_screen *screen, const struct vp_subject *subject, attr_t look)
{
    bool overview = screen->kind == VP_SCREEN_OVERVIEW;
    if (overview && COLS >= NARROW)
        vp_put(look, MACHINE_WIDTH + 1, "%.*s", MACHINE_WIDTH, subject->machine);
    if (overview)
        vp_put(look, PROCESS_WIDTH, "%.*s", PROCESS_WIDTH - 1, subject->process);
    if (COLS >= (overview ? WIDE : NARROW))
        vp_put(look, IMAGE_WIDTH + 1, "%.*s", IMAGE_WIDTH, subject->image);
}

static void draw_heading(const struct vp_screen *screen, const struct vp_screen_row *row, bool by_total)
{
    attr_t look = A_BOLD | A_UNDERLINE;
    if (screen->kind == VP_SCREEN_PROCESSES) {
        vp_put(look, COLS, "   share   samples  %s", row->text);
        return;
    }
    bool of_neighbours = screen->kind == VP_SCREEN_FUNCTION && row != screen->rows.at;
    vp_put(look, 0, "%8s %8s   samples  ",
           of_neighbours ? ""
           : by_total    ? "self"
                         : ">self",
           by_total && !of_neighbours ? ">total" : "total");
    draw_places(screen, &(struct vp_subject){"machine", "process", "image", NULL}, look);
    vp_put(look, COLS, "%s", row->text);
}

static void draw_figures(const struct vp_screen *screen, const struct vp_screen_row *row, attr_t look)
{
    double scale = screen->loads[row->machine].samples > 0 ? 100 / screen->loads[row->machine].samples : 0;
    if (row->kind == VP_ROW_NEIGHBOUR)
        vp_put(look, 9, " ");
    else
        vp_put(look, 0, "%7.2f%% ", scale * row->self);
    if (row->kind != VP_ROW_PROCESS)
        vp_put(look, 0, "%7.2f%% ", scale * row->total);
    vp_put(look, 0, "%9" PRIu64 "  ", vp_round(row->self));
    if (row->kind != VP_ROW_PROCESS)
        draw_places(screen, &row->subject, look);
    bool in_kernel = row->subject.image && strcmp(row->subject.image, "[kernel]") == 0;
    vp_put(look | vp_ink(in_kernel && look == A_NORMAL ? VP_INK_KERNEL : VP_INK_PLAIN), COLS, "%s",
           row->text);
}

static void draw_text(const struct vp_screen *screen, const char *text, attr_t look)
{
    enum { HOT_PERCENT = 5 };
    char *end;
    bool hot = strtod(text, &end) >= HOT_PERCENT && *end == '%';
    for (size_t skipped = 0; *text && skipped < screen->left; skipped++)
        for (text++; (*text & 0xc0) == 0x80;)
            text++;
    vp_put(look | (hot ? A_BOLD | vp_ink(VP_INK_KERNEL) : A_NORMAL), COLS, "%s", text);
}

static void draw_row(const struct vp_screen *screen, size_t index, const struct vp_profile *profile,
                     bool by_total)
{
    const struct vp_screen_row *row = &screen->rows.at[index];
    attr_t look = index == screen->cursor ? A_REVERSE : A_NORMAL;
    if (row->kind == VP_ROW_HEADING)
        draw_heading(screen, row, by_total);
    else if (row->kind == VP_ROW_MACHINE)
        draw_bar(&profile->machines.at[row->machine], &screen->loads[row->machine], look);
    else if (row->kind == VP_ROW_ACCOUNT)
        vp_put(A_NORMAL, 0, "%*s %s", NAME_WIDTH, "", row->text);
    else if (row->kind == VP_ROW_TEXT)
        draw_text(screen, row->text, look);
    else
        draw_figures(screen, row, look);
}

static int draw_top(const struct vp_screen *screen, const struct vp_profile *profile,
                    const struct vp_chrome *chrome)
{
    int line = 0, state_width = (int)strlen(chrome->state) + 2;
    move(line++, 0);
    vp_put(A_REVERSE, VP_MAX(COLS - 1 - state_width, 1), " %s", chrome->heading);
    vp_put(A_REVERSE | A_BOLD, COLS, " %s", chrome->state);
    if (screen->kind == VP_SCREEN_OVERVIEW)
        return line;
    for (size_t i = 0; screen->subject.machine && i < profile->machines.count; i++) {
        if (strcmp(profile->machines.at[i].name, screen->subject.machine) == 0) {
            move(line++, 0);
            draw_bar(&profile->machines.at[i], &screen->loads[i], A_NORMAL);
            break;
        }
    }
    move(line++, 0);
    vp_put(A_BOLD, 0, "%s", chrome->path);
    return line;
}

static int draw_bottom(const struct vp_screen *screen, const struct vp_chrome *chrome)
{
    int line = LINES - 1;
    move(line, 0);
    if (chrome->typing || *screen->filter)
        vp_put(A_BOLD, 0, "filter: %s%s ", screen->filter, chrome->typing ? "_" : " ");
    vp_put(A_DIM, 0, "%s",
           chrome->typing ? "Enter keeps it, Esc clears it"
           : chrome->live ? "? help  q quit  Enter open  Esc back  a annotate  / filter  p pause"
                          : "? help  q quit  Enter open  Esc back  a annotate  / filter");
    if (*chrome->warning) {
        move(--line, 0);
        vp_put(vp_ink(VP_INK_WARNING), 0, "%s", chrome->warning);
    }
    return line;
}

static bool has_content(const struct vp_screen *screen)
{
    VP_EACH (row, &screen->rows)
        if (row->kind > VP_ROW_MACHINE)
            return true;
    return false;
}

size_t vp_draw(struct vp_screen *screen, const struct vp_profile *profile, const struct vp_chrome *chrome)
{
    enum { FEWEST_LINES = 6 };
    erase();
    if (LINES < FEWEST_LINES) {
        vp_put(A_NORMAL, 0, "The window is too small; q quits.");
        refresh();
        return 1;
    }
    int first = draw_top(screen, profile, chrome);
    size_t room = (size_t)(draw_bottom(screen, chrome) - first);
    /* With the heading above the cursor, and no empty lines below the last row. */
    screen->top = VP_MIN(screen->top, screen->cursor - (screen->cursor > 0));
    screen->top = VP_MIN(screen->top, screen->rows.count - VP_MIN(screen->rows.count, room));
    screen->top = VP_MAX(screen->top + room, screen->cursor + 1) - room;
    for (size_t i = 0; i < room && screen->top + i < screen->rows.count; i++) {
        move(first + (int)i, 0);
        draw_row(screen, screen->top + i, profile, chrome->by_total);
    }
    if (screen->rows.count < room && !has_content(screen)) {
        move(first + (int)screen->rows.count, 0);
        vp_put(A_DIM, 0, *screen->filter ? "Nothing matches the filter." : "No samples.");
    }
    refresh();
    return room;
}
