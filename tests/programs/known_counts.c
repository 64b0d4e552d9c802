/* known_counts: runs 300, 150 and 50 million arm64 instructions in three functions, in uneven turns. */
#define WORKER(name)                                                                                         \
    __attribute__((noinline, noclone)) static void name(unsigned long instructions)                          \
    {                                                                                                        \
        __asm__ volatile("1: subs %0, %0, 2; b.ne 1b // " #name : "+r"(instructions) : : "cc");              \
    }

WORKER(sixty)
WORKER(thirty)
WORKER(ten)

int main(void)
{
    static const unsigned long turns[] = {3100000, 12700000, 5300000, 19900000, 9000000};
    for (unsigned i = 0; i < sizeof turns / sizeof *turns; i++) {
        sixty(6 * turns[i]);
        thirty(3 * turns[i]);
        ten(turns[i]);
    }
    return 0;
}
