/* leaf SECONDS: spends nearly all its time in a function without a branch, which an emulator runs as one
 * block. */
#include <stdlib.h>
#include <time.h>

#define TWICE(code) code code

static volatile unsigned sink;

__attribute__((noinline)) static unsigned straight_line(unsigned value)
{
    TWICE(TWICE(TWICE(TWICE(TWICE(TWICE(value = (value * value + 12345) * value;))))))
    return value;
}

int main(int argc, char **argv)
{
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 1e9;
    while ((double)clock() < seconds * CLOCKS_PER_SEC)
        for (int i = 0; i < 100000; i++)
            sink = straight_line(sink);
    return 0;
}
