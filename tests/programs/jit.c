/* jit STEP...: a JIT compiler that follows a script. It has four places for code, 0 to 3.
 *   map=TEXT     appends to its perf map; @N stands for the address of place N, ^N for that in upper case
 *   run=N,MS     runs the code at place N for that much CPU time
 *   bare=N,MS    the same, with code that makes no frame
 *   native=N,MS  the same, with code that calls back into this program
 *   nested=0,MS  the same through places 0, 1 and 2, of which only the first makes a frame
 *   dump=CLOCK   starts a jitdump file, by monotonic, realtime or cycles; buffered=CLOCK never flushes it
 *   load=N,NAME  lines=N,FILE  move=N,M   records in that file
 *   op=N,NAME  oplines=N,FILE  unload=N   the same through libopagent, if built with -DOPAGENT
 *   remove, truncate, fork, sleep=MS, sh=COMMAND (with @N), print=TEXT, wait (for a line on stdin) */
#include <ctype.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "machine_code.h"
#include "work_clock.h"
#ifdef OPAGENT
#include <opagent.h>
#endif

#define KEEP __attribute__((noinline)) static
enum { PLACE = 256 };

static const unsigned char framed[] = {FRAMED_LOOP}, bare[] = {BARE_LOOP};
static const unsigned char calling[] = {MAKE_FRAME, CALL_SECOND_ARGUMENT, LEAVE_FRAME};

/* The first two call the next place. */
static const unsigned char outer[] = {MAKE_FRAME, CALL_AHEAD(PLACE - MAKE_FRAME_SIZE), LEAVE_FRAME};
static const unsigned char middle[] = {PUSH, CALL_AHEAD(PLACE - PUSH_SIZE), POP, RETURN};
static const unsigned char inner[] = {PUSH, CALL_SECOND_ARGUMENT, POP, RETURN};

static unsigned char *code;
static FILE *dump;
static const char *clock_name = "";
static volatile unsigned long sink;

KEEP void native_work(unsigned long count)
{
    while (count--)
        sink++;
}

KEEP void enter(unsigned char *place, const unsigned char *text, size_t size, long milliseconds)
{
    put_code(place, text, size);
    for (clock_t end = work_clock() + milliseconds * 1000; work_clock() < end;)
        ((void (*)(unsigned long, void (*)(unsigned long)))place)(1000000, native_work);
    sink++;
}

static const char *expand(const char *text)
{
    static char out[8192];
    char *at = out;
    for (; *text; text++) {
        if ((*text == '@' || *text == '^') && isdigit(text[1])) {
            at += sprintf(at, *text == '@' ? "%lx" : "%lX",
                          (unsigned long)(code + (size_t)(text[1] - '0') * PLACE));
            text++;
        } else {
            *at++ = *text;
        }
    }
    *at = 0;
    return out;
}

static const char *map_path(void)
{
    static char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    return path;
}

static uint64_t dump_time(void)
{
    struct timespec now;
    clock_gettime(strcmp(clock_name, "realtime") == 0 ? CLOCK_REALTIME : CLOCK_MONOTONIC, &now);
    return strcmp(clock_name, "cycles") == 0 ? cycle_count()
                                             : (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void start_dump(const char *clock, int buffered)
{
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    dump = fopen(path, "w+");
    setvbuf(dump, NULL, buffered ? _IOFBF : _IONBF, 0);
    clock_name = clock;
    uint32_t start[] = {0x4a695444, 1, 40, 62, 0, (uint32_t)getpid()};
    uint64_t rest[] = {dump_time(), strcmp(clock, "cycles") == 0};
    fwrite(start, sizeof start, 1, dump);
    fwrite(rest, sizeof rest, 1, dump);
    if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) == MAP_FAILED)
        exit(77);
}

static void put_record(uint32_t kind, const uint64_t *words, size_t count, const char *text, size_t more)
{
    size_t length = text ? strlen(text) + 1 : 0;
    uint64_t head[] = {kind | (uint64_t)(16 + 8 * count + length + more) << 32, dump_time()};
    fwrite(head, sizeof head, 1, dump);
    fwrite(words, 8, count, dump);
    fwrite(text ? text : "", 1, length, dump);
}

static void dump_step(const char *verb, unsigned char *place, const char *rest)
{
    uint64_t at = (uintptr_t)place;
    if (strcmp(verb, "load") == 0) {
        put_record(0, (uint64_t[]){0, at, at, sizeof framed, 1}, 5, rest, sizeof framed);
        fwrite(framed, sizeof framed, 1, dump);
    } else if (strcmp(verb, "move") == 0) {
        uint64_t to = (uintptr_t)code + (uint64_t)(*rest - '0') * PLACE;
        put_record(1, (uint64_t[]){0, to, at, to, sizeof framed, 1}, 6, NULL, 0);
    } else if (strcmp(verb, "lines") == 0) { /* line 10, then 12 for the loop */
        put_record(2, (uint64_t[]){at, 2, at, 10}, 4, rest, 16 + strlen(rest) + 1);
        fwrite((uint64_t[]){at + 4, 12}, 8, 2, dump);
        fwrite(rest, strlen(rest) + 1, 1, dump);
    } else {
#ifdef OPAGENT
        static op_agent_t agent;
        agent = agent ? agent : op_open_agent();
        struct debug_line_info lines[] = {{at, 10, rest}, {at + 4, 12, rest}};
        if (strcmp(verb, "op") == 0       ? op_write_native_code(agent, rest, at, framed, sizeof framed)
            : strcmp(verb, "unload") == 0 ? op_unload_native_code(agent, at)
                                          : op_write_debug_line_info(agent, framed, 2, lines))
#endif
            exit(2);
    }
}

int main(int argc, char **argv)
{
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unlink(map_path()); /* of an earlier process with this pid */
    for (int i = 1; i < argc; i++) {
        char *value = argv[i], *verb = strsep(&value, "=");
        value = value ? value : "";
        unsigned char *place = isdigit(*value) ? code + (size_t)(*value - '0') * PLACE : code;
        const char *rest = *value && value[1] ? value + 2 : "";
        if (strcmp(verb, "map") == 0) {
            FILE *map = fopen(map_path(), "a");
            fputs(expand(value), map);
            fclose(map);
        } else if (strcmp(verb, "run") == 0) {
            enter(place, framed, sizeof framed, atol(rest));
        } else if (strcmp(verb, "bare") == 0) {
            enter(place, bare, sizeof bare, atol(rest));
        } else if (strcmp(verb, "native") == 0) {
            enter(place, calling, sizeof calling, atol(rest));
        } else if (strcmp(verb, "nested") == 0) {
            put_code(code + PLACE, middle, sizeof middle);
            put_code(code + PLACE + PLACE, inner, sizeof inner);
            enter(code, outer, sizeof outer, atol(rest));
        } else if (strcmp(verb, "dump") == 0 || strcmp(verb, "buffered") == 0) {
            start_dump(value, *verb == 'b');
        } else if (strcmp(verb, "remove") == 0) {
            unlink(map_path());
        } else if (strcmp(verb, "truncate") == 0) {
            fclose(fopen(map_path(), "w"));
        } else if (strcmp(verb, "fork") == 0) {
            if (fork() > 0)
                return wait(NULL) < 0 || unlink(map_path()) != 0;
        } else if (strcmp(verb, "sleep") == 0) {
            usleep((unsigned)atoi(value) * 1000);
        } else if (strcmp(verb, "sh") == 0) {
            if (system(expand(value)) != 0)
                return 1;
        } else if (strcmp(verb, "print") == 0) {
            puts(expand(value));
            fflush(stdout);
        } else if (strcmp(verb, "wait") == 0) {
            getchar();
        } else {
            dump_step(verb, place, rest);
        }
    }
    return 0;
}
