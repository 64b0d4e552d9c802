/* two_lines SECONDS: spends three quarters of its time on one line of a function, and the rest on another. */
#include <stdlib.h>
#include <time.h>

#define SPIN(count)                                                                                          \
    for (unsigned long i = 0; i < (count); i++)                                                              \
    value = (value * value + 12345) * value

__attribute__((noinline)) unsigned long work(unsigned long value, unsigned long unit)
{
    SPIN(3 * unit); /* most */
    SPIN(unit);     /* rest */
    return value;
}

int main(int argc, char **argv)
{
    unsigned long value = (unsigned long)argc;
    while ((double)clock() < strtod(argv[1], NULL) * CLOCKS_PER_SEC)
        value = work(value, 200000 + (unsigned long)rand() % 100000); /* the call */
    return value == 42;
}
