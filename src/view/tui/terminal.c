#include "view/tui/terminal.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <termios.h>
#include <wchar.h>

#include "base/file.h"

enum { ESCAPE_DELAY_MS = 50 };

/* What a signal handler needs to give the terminal back. */
static struct termios original_modes;
static char farewell[256];
static volatile sig_atomic_t taken, interrupted;

static SCREEN *screen;
static FILE *keyboard;
static bool coloured;

static void give_back(void)
{
    if (!taken)
        return;
    taken = false;
    tcsetattr(STDOUT_FILENO, TCSANOW, &original_modes);
    (void)!write(STDOUT_FILENO, farewell, strlen(farewell));
}

static void on_fatal_signal(int number)
{
    give_back();
    raise(number); /* it is delivered, with its default action, when this returns */
}

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static void catch_signals(void)
{
    static const int polite[] = {SIGINT, SIGTERM, SIGHUP};
    static const int fatal[] = {SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,    SIGFPE,
                                SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM,   SIGXCPU,
                                SIGXFSZ, SIGPROF, SIGPOLL, SIGSYS,  SIGVTALRM, SIGPWR};
    for (size_t i = 0; i < VP_COUNT(polite); i++)
        sigaction(polite[i], &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    for (size_t i = 0; i < VP_COUNT(fatal); i++) {
        struct sigaction before;
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal[i],
                      &(struct sigaction){.sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND},
                      NULL);
    }
    atexit(give_back);
    vp_before_out_of_memory = give_back;
}

static void compose_farewell(void)
{
    static const char *const capabilities[] = {"sgr0", "cnorm", "rmkx", "rmcup"};
    for (size_t i = 0; i < VP_COUNT(capabilities); i++) {
        const char *sequence = tigetstr(capabilities[i]);
        size_t used = strlen(farewell);
        if (sequence)
            snprintf(farewell + used, sizeof farewell - used, "%.*s", (int)strcspn(sequence, "$"), sequence);
    }
}

static void choose_colours(void)
{
    static const short colours[] = {[VP_INK_USER] = COLOR_GREEN,
                                    [VP_INK_KERNEL] = COLOR_RED,
                                    [VP_INK_HYPERVISOR] = COLOR_MAGENTA,
                                    [VP_INK_STEAL] = COLOR_CYAN,
                                    [VP_INK_WARNING] = COLOR_YELLOW};
    coloured = has_colors() && start_color() == OK && use_default_colors() == OK;
    for (short ink = 1; coloured && ink < (short)VP_COUNT(colours); ink++)
        init_pair(ink, colours[ink], -1);
}

int vp_terminal_open(bool colour, struct vp_err *err)
{
    static const char remedy[] = "set TERM to the terminal's type, or pipe the output for plain text";
    /* Standard input may be the profile. */
    keyboard = isatty(STDIN_FILENO) ? stdin : fopen("/dev/tty", "re");
    if (!keyboard || tcgetattr(STDOUT_FILENO, &original_modes) != 0) {
        vp_err_set(err, VP_E_USAGE, "without one, use virtprof report", "the browser needs a terminal");
        return -1;
    }
    setlocale(LC_CTYPE, "");
    catch_signals();
    screen = newterm(NULL, stdout, keyboard);
    if (!screen || !tigetstr("cup")) {
        vp_terminal_close();
        vp_err_set(err, VP_E_UNSUPPORTED, remedy, "the terminal '%s' is not known, or has no cursor to move",
                   getenv("TERM") ? getenv("TERM") : "");
        return -1;
    }
    compose_farewell();
    taken = true;
    cbreak();
    noecho();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    if (colour)
        choose_colours();
    return fileno(keyboard);
}

void vp_terminal_close(void)
{
    if (screen) {
        endwin();
        delscreen(screen);
    }
    taken = false;
    screen = NULL;
    if (keyboard != stdin)
        fclose(keyboard);
}

bool vp_terminal_interrupted(void)
{
    return interrupted;
}

attr_t vp_ink(enum vp_ink ink)
{
    return coloured ? COLOR_PAIR(ink) : A_NORMAL;
}

void vp_put(attr_t attributes, int width, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    /* The last column stays empty, so that the cursor never moves on to the next line. */
    int room = COLS - 1 - getcurx(stdscr), used = 0;
    room = width > 0 && width < room ? width : room;
    attrset(attributes);
    for (const char *at = text; *at;) {
        wchar_t wide;
        int length = mbtowc(&wide, at, MB_CUR_MAX), columns = length > 0 ? wcwidth(wide) : -1;
        if (columns < 0) {
            wide = L'?';
            columns = 1;
        }
        if (used + columns > room)
            break;
        addnwstr(&wide, 1);
        used += columns;
        at += VP_MAX(length, 1);
    }
    for (; width > 0 && used < room; used++)
        addch(' ');
    attrset(A_NORMAL);
}
