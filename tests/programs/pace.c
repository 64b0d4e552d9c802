/* pace ROUNDS: shows how much a machine is slowed down. For each round it prints how many cycles a fixed
 * piece of work took, and then what share of an equal time it was interrupted for. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

enum { STEPS = 10000000, LEAST_INTERRUPTION = 10000 /* cycles */, MOST_ROUNDS = 1000 };

static volatile uint32_t sink;

__attribute__((noinline)) static uint64_t time_work(void)
{
    uint64_t began = __rdtsc();
    uint32_t value = sink;
    for (unsigned i = 0; i < STEPS; i++)
        value = (value * value + 12345) * value;
    sink = value;
    return __rdtsc() - began;
}

__attribute__((noinline)) static double interrupted_share(uint64_t cycles)
{
    uint64_t began = __rdtsc(), last = began, lost = 0;
    for (uint64_t now; (now = __rdtsc()) - began < cycles; last = now)
        lost += now - last > LEAST_INTERRUPTION ? now - last : 0;
    return (double)lost / (double)(last - began + 1);
}

int main(int argc, char **argv)
{
    static uint64_t cycles[MOST_ROUNDS];
    static double shares[MOST_ROUNDS];
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) % MOST_ROUNDS : 1;
    for (long i = 0; i < rounds; i++)
        shares[i] = interrupted_share(cycles[i] = time_work());
    for (long i = 0; i < rounds; i++)
        printf("%llu %.5f\n", (unsigned long long)cycles[i], shares[i]);
    return 0;
}
