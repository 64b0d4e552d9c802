/* many_threads ROUNDS: 1,000 threads, each of which computes for a moment and gives way, that many times. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum { THREADS = 1000, STEPS = 50000 };

static long rounds;
static pthread_barrier_t all_started;

__attribute__((noinline)) static void compute(void)
{
    for (volatile unsigned step = 0; step < STEPS; step++) {
    }
}

static void *work(void *unused)
{
    pthread_barrier_wait(&all_started);
    for (long round = 0; round < rounds; round++) {
        compute();
        sched_yield();
    }
    return unused;
}

int main(int argc, char **argv)
{
    static pthread_t threads[THREADS];
    rounds = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, work, NULL) != 0)
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
