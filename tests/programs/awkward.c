/* awkward SCENE SECONDS: spends that CPU time where a profiler has to take care. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "machine_code.h"

#define KEEP __attribute__((noinline)) static
static volatile unsigned long sink;
static double seconds;

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#define BURNER(name, step)                                                                                   \
    KEEP void name(void)                                                                                     \
    {                                                                                                        \
        for (double end = thread_seconds() + seconds; thread_seconds() < end;)                               \
            for (int i = 0; i < 200000; i++)                                                                 \
                sink += (step);                                                                              \
    }

BURNER(burn, 1)
BURNER(old_thread_work, 2)
BURNER(new_thread_work, 3)
BURNER(old_child_work, 4)
BURNER(new_child_work, 5)

KEEP void on_signal(int number)
{
    burn();
    sink += (unsigned)number;
}

KEEP void recurse(int depth) // NOLINT(misc-no-recursion)
{
    volatile char frame[200] = {0};
    if (depth > 0)
        recurse(depth - 1);
    else
        burn();
    sink += (unsigned char)frame[0];
}

KEEP void realigned(size_t size)
{
    _Alignas(64) volatile char fixed[64] = {0};
    volatile char *dynamic = __builtin_alloca(size);
    dynamic[0] = fixed[0];
    burn();
    sink += (unsigned char)dynamic[0];
}

KEEP void read_zeros(void)
{
    static char buffer[1 << 20];
    int fd = open("/dev/zero", O_RDONLY);
    while (thread_seconds() < seconds)
        sink += (unsigned long)read(fd, buffer, sizeof buffer);
}

KEEP void read_clock(void)
{
    struct timespec now;
    while (thread_seconds() < seconds)
        for (int i = 0; i < 20000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void run_generated(void)
{
    static const unsigned char count_down[] = {FIXED_LOOP(16)};
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    put_code(code, count_down, sizeof count_down);
    while (thread_seconds() < seconds)
        ((void (*)(void))code)();
}

static int go[2];

static void *old_thread(void *unused)
{
    char byte;
    prctl(PR_SET_NAME, "old (thread)");
    if (read(go[0], &byte, 1) == 1)
        old_thread_work();
    return unused;
}

static void *new_thread(void *unused)
{
    new_thread_work();
    return unused;
}

/* One thread and one child are there before a line arrives on stdin, and one of each starts after. */
KEEP void family(void)
{
    pthread_t threads[2];
    char byte;
    if (pipe(go) != 0)
        return;
    if (fork() == 0) {
        if (read(go[0], &byte, 1) == 1)
            old_child_work();
        _exit(0);
    }
    pthread_create(&threads[0], NULL, old_thread, NULL);
    puts("ready");
    fflush(stdout);
    if (getchar() == EOF || write(go[1], "go", 2) != 2)
        exit(1);
    if (fork() == 0) {
        new_child_work();
        _exit(0);
    }
    pthread_create(&threads[1], NULL, new_thread, NULL);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    while (wait(NULL) > 0) {
    }
}

int main(int argc, char **argv)
{
    const char *scene = argc == 3 ? argv[1] : "";
    seconds = argc == 3 ? strtod(argv[2], NULL) : 0;
    signal(SIGUSR1, on_signal);
    if (strcmp(scene, "signal") == 0)
        raise(SIGUSR1);
    else if (strcmp(scene, "deep") == 0)
        recurse(200);
    else if (strcmp(scene, "realigned") == 0)
        realigned(strlen(argv[0]));
    else if (strcmp(scene, "kernel") == 0)
        read_zeros();
    else if (strcmp(scene, "vdso") == 0)
        read_clock();
    else if (strcmp(scene, "generated") == 0)
        run_generated();
    else if (strcmp(scene, "family") == 0)
        family();
    else
        return 2;
    return sink == 42;
}
