#include "view/tui/tui.h"

#include <poll.h>

#include "base/clock.h"
#include "base/file.h"
#include "query/account.h"
#include "query/loader.h"
#include "query/rewrite.h"
#include "view/tui/draw.h"
#include "view/tui/terminal.h"

/* A signal that comes just before poll is seen after this long. */
enum { POLL_MS = 500, ESCAPE = 27, DELETE = 127, SIDEWAYS_STEP = 16, MAX_SCREENS = 256 };

static const char help[] =
    "Up, Down, j, k     move; PgUp, PgDn, Home and End too\n"
    "Enter, Right       open: a machine's processes, their functions, a function's callers and callees\n"
    "Esc, Left          go back\n"
    "a                  annotate the function; n goes to its next sampled line, < and > scroll\n"
    "/                  show only the rows that have this text\n"
    "s                  sort by self or by total\n"
    "e                  the next event, if several were recorded\n"
    "i                  what is missing, and why\n"
    "p, Space           pause and resume the display; the recording goes on\n"
    "q                  quit\n"
    "\n"
    "self is the samples taken in a function's own code, total those with it on their stack.\n"
    "Both are shares of that machine's samples. A bar is all of a machine's CPUs:\n"
    "| user   # kernel   % hypervisor, or the host at work for a guest   ! waiting for a CPU\n"
    "= throttled by a quota   ~ blocked in the host   . waiting for I/O\n"
    "Under a guest's bar is where its time went. Open the guest for [steal] and the other parts.\n";

struct browser {
    const struct vp_tui_options *options;
    const struct vp_profile *latest;
    struct vp_profile *frozen; /* while paused */
    struct vp_labels labels;   /* of the profile that is shown */
    struct vp_filter filter;   /* borrows the user's patterns */
    char *event;               /* chosen with a key; NULL: the user's filter decides */
    VP_VEC(struct vp_screen *) screens;
    char warning[256];
    size_t page;
    bool typing, by_total, ended, quitting;
};

static struct vp_screen *current(const struct browser *browser)
{
    return browser->screens.at[browser->screens.count - 1];
}

static void refill(struct browser *browser)
{
    vp_screen_fill(current(browser), &browser->labels, &browser->filter, browser->by_total);
}

static void find_warning(struct browser *browser)
{
    static const char *const faults[VP_PART_COUNT] = {"samples were lost", "samples are unnamed",
                                                      "stacks are truncated"};
    const struct vp_profile *profile = browser->labels.profile;
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    double worst = 1;
    snprintf(browser->warning, sizeof browser->warning, "%s",
             !vp_profile_complete(profile) ? "The profile is incomplete; press i"
             : profile->notes.count        ? "The recorder has left notes; press i"
                                           : "");
    for (size_t machine = 0; machine < profile->machines.count; machine++) {
        for (unsigned part = 0; part < VP_PART_COUNT; part++) {
            double percent = vp_part_percent(&account.machines[machine], part);
            if (percent > worst)
                snprintf(browser->warning, sizeof browser->warning, "%.1f%% of %s's %s%s; press i for why",
                         worst = percent, profile->machines.at[machine].name,
                         vp_part_qualifier(&account.machines[machine], part), faults[part]);
        }
    }
}

static void show_profile(struct browser *browser, const struct vp_profile *profile)
{
    vp_labels_free(&browser->labels);
    browser->labels = (struct vp_labels){.profile = profile, .search = browser->options->search};
    find_warning(browser);
    refill(browser);
}

static void thaw(struct browser *browser)
{
    if (browser->frozen)
        vp_profile_free(browser->frozen);
    free(browser->frozen);
    browser->frozen = NULL;
}

static void toggle_pause(struct browser *browser)
{
    struct vp_err err;
    VP_CLOSED int copy =
        browser->frozen || browser->options->fd < 0 ? -1 : vp_profile_copy(browser->latest, false, &err);
    thaw(browser);
    if (copy >= 0 && !vp_profile_read(browser->frozen = vp_new(struct vp_profile), copy, &err))
        thaw(browser);
    show_profile(browser, browser->frozen ? browser->frozen : browser->latest);
}

static void enter(struct browser *browser, struct vp_screen *screen)
{
    if (browser->screens.count == MAX_SCREENS)
        vp_screen_free(browser->screens.at[--browser->screens.count]);
    vp_vec_push(&browser->screens, screen);
    refill(browser);
}

static void go_back(struct browser *browser)
{
    if (*current(browser)->filter)
        *current(browser)->filter = 0;
    else if (browser->screens.count > 1)
        vp_screen_free(browser->screens.at[--browser->screens.count]);
    refill(browser);
}

/* NULL if the cursor is on no row. */
static const struct vp_screen_row *chosen_row(const struct browser *browser)
{
    const struct vp_screen *screen = current(browser);
    return screen->cursor < screen->rows.count ? &screen->rows.at[screen->cursor] : NULL;
}

static void next_sampled_line(struct vp_screen *screen)
{
    for (size_t step = 1; screen->kind == VP_SCREEN_TEXT && step <= screen->rows.count; step++) {
        size_t at = (screen->cursor + step) % screen->rows.count;
        const char *text = screen->rows.at[at].text;
        if (strnlen(text, 7) == 7 && text[6] == '%') {
            screen->cursor = at;
            return;
        }
    }
}

/* An annotation of `function`; or with NULL, the ledger. */
static void enter_page(struct browser *browser, const struct vp_subject *function)
{
    struct vp_screen *screen =
        vp_screen_new(VP_SCREEN_TEXT, function ? "annotation" : "ledger", &(struct vp_subject){0});
    struct vp_buffer text = {0};
    FILE *out = vp_buffer_stream(&text);
    if (function) {
        VP_SCOPED(vp_selection_free)
        struct vp_selection selection = vp_select_subject(&browser->labels, &browser->filter, function);
        browser->options->annotate(out, &selection);
    } else {
        browser->options->explain(out, browser->labels.profile);
    }
    fclose(out);
    screen->text = vp_buffer_text(&text);
    enter(browser, screen);
}

static void enter_help(struct browser *browser)
{
    if (strcmp(current(browser)->title, "help") == 0 && current(browser)->kind == VP_SCREEN_TEXT) {
        go_back(browser);
        return;
    }
    struct vp_screen *screen = vp_screen_new(VP_SCREEN_TEXT, "help", &(struct vp_subject){0});
    screen->text = vp_strdup(help);
    enter(browser, screen);
}

static void open_row(struct browser *browser, bool annotated)
{
    const struct vp_screen_row *row = chosen_row(browser);
    if (!row || !row->subject.machine || (annotated && !row->subject.symbol))
        return;
    if (annotated || (row->kind == VP_ROW_FUNCTION && current(browser)->kind == VP_SCREEN_FUNCTION))
        enter_page(browser, &row->subject);
    else
        enter(browser, vp_screen_new(row->kind == VP_ROW_MACHINE   ? VP_SCREEN_PROCESSES
                                     : row->kind == VP_ROW_PROCESS ? VP_SCREEN_FUNCTIONS
                                                                   : VP_SCREEN_FUNCTION,
                                     row->text, &row->subject));
}

static const char *shown_event(struct browser *browser)
{
    const struct vp_profile *profile = browser->labels.profile;
    const vp_patterns *patterns = &browser->filter.patterns[VP_KEY_EVENT];
    uint32_t first = UINT32_MAX;
    VP_EACH (context, &profile->contexts)
        first = VP_MIN(first, context->event);
    return patterns->count                   ? patterns->at[0]
           : first < profile->counters.count ? profile->counters.at[first].name
                                             : "samples";
}

static void next_event(struct browser *browser)
{
    const struct vp_profile *profile = browser->labels.profile;
    const char *shown = shown_event(browser);
    size_t next = 0;
    for (size_t i = 0; i < profile->counters.count; i++)
        next = strcmp(profile->counters.at[i].name, shown) == 0 ? (i + 1) % profile->counters.count : next;
    if (profile->counters.count < 2)
        return;
    free(browser->event);
    browser->event = vp_strdup(profile->counters.at[next].name);
    browser->filter.patterns[VP_KEY_EVENT] = (vp_patterns){(const char **)&browser->event, 1, 1};
    refill(browser);
}

static void type_filter(struct browser *browser, int key)
{
    char *filter = current(browser)->filter;
    size_t length = strlen(filter);
    browser->typing = key != ESCAPE && key != '\n' && key != KEY_ENTER && key != KEY_DOWN;
    if (key == ESCAPE) {
        length = 0;
    } else if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
        while (length > 0 && (filter[--length] & 0xc0) == 0x80) {
        }
    } else if (key >= ' ' && key <= UINT8_MAX && length + 1 < sizeof current(browser)->filter) {
        filter[length++] = (char)key;
    }
    filter[length] = 0;
    refill(browser);
    /* To the first match, past the bars. */
    struct vp_screen *screen = current(browser);
    for (size_t i = screen->rows.count; length > 0 && i-- > 0;)
        screen->cursor = screen->rows.at[i].kind > VP_ROW_MACHINE ? i : screen->cursor;
}

static ptrdiff_t rows_to_move(const struct browser *browser, int key)
{
    ptrdiff_t all = (ptrdiff_t)current(browser)->rows.count, page = (ptrdiff_t)browser->page;
    return key == KEY_UP || key == 'k'     ? -1
           : key == KEY_DOWN || key == 'j' ? 1
           : key == KEY_PPAGE              ? -page
           : key == KEY_NPAGE              ? page
           : key == KEY_HOME || key == 'g' ? -all
           : key == KEY_END || key == 'G'  ? all
                                           : 0;
}

static void press(struct browser *browser, int key)
{
    struct vp_screen *screen = current(browser);
    switch (key) {
    case 'q':
        browser->quitting = true;
        break;
    case '\n':
    case KEY_ENTER:
    case KEY_RIGHT:
    case 'a':
        open_row(browser, key == 'a');
        break;
    case ESCAPE:
    case KEY_LEFT:
    case KEY_BACKSPACE:
        go_back(browser);
        break;
    case '/':
        browser->typing = true;
        break;
    case 's':
        browser->by_total = !browser->by_total;
        refill(browser);
        break;
    case 'e':
        next_event(browser);
        break;
    case 'i':
        enter_page(browser, NULL);
        break;
    case 'p':
    case ' ':
        toggle_pause(browser);
        break;
    case 'n':
        next_sampled_line(screen);
        break;
    case '<':
    case '>':
        screen->left = key == '>' ? screen->left + SIDEWAYS_STEP
                                  : screen->left - VP_MIN(screen->left, (size_t)SIDEWAYS_STEP);
        break;
    case '?':
    case 'h':
    case KEY_F(1):
        enter_help(browser);
        break;
    default:
        vp_screen_move(screen, rows_to_move(browser, key));
    }
}

static void draw(struct browser *browser)
{
    const struct vp_profile *profile = browser->labels.profile;
    bool live = browser->options->fd >= 0;
    VP_SCOPED(vp_buffer_free) struct vp_buffer path = {0};
    /* The last few steps, as callers may be followed for ever. */
    for (size_t i = browser->screens.count > 5 ? browser->screens.count - 4 : 1; i < browser->screens.count;
         i++) {
        const char *title = browser->screens.at[i]->title;
        vp_buffer_put(&path, " > ", path.count ? 3 : 0);
        vp_buffer_put(&path, title, strlen(title));
    }
    VP_FREED char *heading = vp_format("%s, %s%.1f s   %s", shown_event(browser), live ? "last " : "",
                                       vp_seconds(profile->end - profile->start), browser->options->title);
    const char *state = browser->frozen ? "PAUSED" : browser->ended ? "ENDED" : live ? "LIVE" : "";
    browser->page = vp_draw(current(browser), profile,
                            &(struct vp_chrome){heading, state, vp_buffer_text(&path), browser->warning,
                                                browser->typing, browser->by_total, live});
}

static bool update(struct browser *browser, struct vp_err *err)
{
    browser->latest = browser->options->update(browser->options->context, &browser->ended, err);
    if (browser->latest && !browser->frozen)
        show_profile(browser, browser->latest);
    return browser->latest;
}

static bool browse(struct browser *browser, int keyboard, struct vp_err *err)
{
    while (!browser->quitting && !vp_terminal_interrupted()) {
        draw(browser);
        struct pollfd fds[] = {{keyboard, POLLIN, 0},
                               {browser->ended ? -1 : browser->options->fd, POLLIN, 0}};
        poll(fds, VP_COUNT(fds), POLL_MS);
        browser->quitting = fds[0].revents & (POLLHUP | POLLERR | POLLNVAL);
        for (int key; !browser->quitting && (key = getch()) != ERR;)
            (browser->typing ? type_filter : press)(browser, key);
        if (fds[1].revents && !update(browser, err))
            return false;
    }
    return true;
}

bool vp_tui_run(const struct vp_tui_options *options, struct vp_err *err)
{
    int keyboard = vp_terminal_open(options->colour, err);
    if (keyboard < 0)
        return false;
    struct browser browser = {options, options->profile, .filter = *options->filter};
    vp_vec_push(&browser.screens, vp_screen_new(VP_SCREEN_OVERVIEW, "", &(struct vp_subject){0}));
    show_profile(&browser, options->profile);
    bool ok = browse(&browser, keyboard, err);
    vp_terminal_close();
    VP_EACH (screen, &browser.screens)
        vp_screen_free(*screen);
    vp_vec_free(&browser.screens);
    vp_labels_free(&browser.labels);
    thaw(&browser);
    free(browser.event);
    return ok;
}
