/* Work in tasks that are shorter than a sampling period. Prints the CPU seconds of the long function, and of
 * all. With a further argument it first waits for a byte on standard input.
 *
 *     threads COUNT   one thread after another, each busy for 150 us
 *     halves COUNT    children of 500 us, then as much time in one long function
 *     orphans COUNT   children of 500 us that nobody reaps
 *     kernel MS       that long in system calls, and as long in that function */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "work_clock.h"

static double thread_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void spin(double seconds)
{
    for (double until = thread_seconds() + seconds; thread_seconds() < until;)
        for (volatile unsigned i = 0; i < 20000; i++) {
        }
}

__attribute__((noinline)) static void *short_thread(void *unused)
{
    spin(150e-6);
    return unused;
}

__attribute__((noinline)) static void short_child(void)
{
    spin(500e-6);
    _exit(0);
}

__attribute__((noinline)) static double long_work(double seconds)
{
    clock_t start = work_clock();
    while ((double)(work_clock() - start) < seconds * CLOCKS_PER_SEC)
        spin(100e-6);
    return (double)(work_clock() - start) / CLOCKS_PER_SEC;
}

static void run_children(long count)
{
    while (count-- > 0) {
        pid_t pid = fork();
        if (pid < 0)
            err(1, "fork");
        if (pid == 0)
            short_child();
        waitpid(pid, NULL, 0);
    }
}

static void run_threads(long count)
{
    pthread_t thread;
    while (count-- > 0)
        if (pthread_create(&thread, NULL, short_thread, NULL) != 0 || pthread_join(thread, NULL) != 0)
            errx(1, "cannot run a thread");
}

static void run_kernel(double seconds)
{
    static char block[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (double until = thread_seconds() + seconds; thread_seconds() < until;)
        if (read(zero, block, sizeof block) < 0)
            err(1, "read");
}

static double seconds_of(int who)
{
    struct rusage usage;
    getrusage(who, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

int main(int argc, char **argv)
{
    if (argc < 3 || (argc > 3 && getchar() == EOF))
        return 2;
    long count = strtol(argv[2], NULL, 10);
    double long_seconds = 0;
    if (strcmp(argv[1], "threads") == 0) {
        run_threads(count);
    } else if (strcmp(argv[1], "orphans") == 0) {
        signal(SIGCHLD, SIG_IGN);
        run_children(count);
    } else if (strcmp(argv[1], "halves") == 0) {
        run_children(count);
        long_seconds = long_work(seconds_of(RUSAGE_CHILDREN));
    } else {
        run_kernel((double)count / 1000);
        long_seconds = long_work((double)count / 1000);
    }
    printf("%.4f %.4f\n", long_seconds, seconds_of(RUSAGE_SELF) + seconds_of(RUSAGE_CHILDREN));
    return 0;
}
