/* inlined SECONDS: spends its time two inlined calls deep, and some in a PLT stub. */
#include <stdlib.h>
#include <time.h>

static volatile unsigned sink;

static inline __attribute__((always_inline)) void innermost(void)
{
    for (unsigned i = 0; i < 300000; i++)
        sink += i;
}

static inline __attribute__((always_inline)) void middle(void)
{
    innermost();
    sink++;
}

__attribute__((noinline)) static void outer(void)
{
    middle();
}

__attribute__((noinline)) static void calls_out(void)
{
    int (*volatile also_by_address)(int) = abs;
    for (int i = 0; i < 100000; i++)
        sink += (unsigned)(labs(i) + also_by_address(i));
}

int main(int argc, char **argv)
{
    while ((double)clock() < strtod(argv[1], NULL) * CLOCKS_PER_SEC)
        argc > 2 ? calls_out() : outer();
    return 0;
}
