/* waits sleep: sleeps for 0.6 s in one function and 0.2 s in another, in short naps.
 * waits touch: faults on each of 20,000 pages once, naps 500 times, and prints the pages' range. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 20000, PAGE = 4096 };
static volatile int sink;

#define NAPPER(name, count, microseconds)                                                                    \
    __attribute__((noinline)) static void name(void)                                                         \
    {                                                                                                        \
        for (int i = 0; i < (count); i++)                                                                    \
            sink += usleep(microseconds);                                                                    \
    }

NAPPER(nap_long, 6, 100000)
NAPPER(nap_short, 10, 20000)
NAPPER(nap_often, 500, 100)

__attribute__((noinline)) static void touch(void)
{
    volatile char *pages =
        mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, (size_t)PAGES * PAGE, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < PAGES; i++)
        pages[i * PAGE] = 1;
    fprintf(stderr, "pages %p %p\n", (void *)pages, (void *)(pages + (size_t)PAGES * PAGE));
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "touch") == 0) {
        touch();
        nap_often();
    } else {
        nap_long();
        nap_short();
    }
    return sink;
}
