/* twin: works a little and yields, for ever. Built with and without SECOND, and without PIE, it gives two
 * programs with their functions at the same addresses under other names, and with stacks of other depths: a
 * sample that is taken with the other one's registers or page tables shows. */
#include <sched.h>

#ifdef SECOND
#define NAME(name) second_##name
enum { DEPTH = 3 };
#else
#define NAME(name) first_##name
enum { DEPTH = 1 };
#endif

static volatile unsigned sink;

__attribute__((noinline)) static void NAME(work)(unsigned count)
{
    volatile char frame[count % 16 + 1]; /* makes even a leaf keep a frame pointer */
    for (unsigned i = 0; i < count; i++)
        frame[0] = (char)(sink = sink * 31 + i);
    sink += (unsigned)frame[0];
}

__attribute__((noinline, noclone)) static void NAME(descend)(int depth)
{
    if (depth > 1)
        NAME(descend)(depth - 1);
    else
        NAME(work)(100000 + sink % 200000);
    sink++;
}

int main(void)
{
    for (;;) {
        NAME(descend)(DEPTH);
        sched_yield();
    }
}
