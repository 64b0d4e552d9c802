/* stacks SCENE SECONDS: spends that CPU time under a stack that is hard to copy or to unwind. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "machine_code.h"
#include "work_clock.h"

#ifndef DEPTH
#define DEPTH 10000
#endif
#define KEEP __attribute__((noinline, noclone)) static
static volatile unsigned long sink;
static double seconds;

KEEP void burn(void)
{
    while ((double)work_clock() < seconds * CLOCKS_PER_SEC)
        for (int i = 0; i < 500000; i++)
            sink++;
}

KEEP void descend(int depth) // NOLINT(misc-no-recursion)
{
    volatile char frame[96] = {0};
    if (depth > 1)
        descend(depth - 1);
    else
        burn();
    sink += (unsigned char)frame[0];
}

KEEP void *deep(void *unused)
{
    descend(DEPTH);
    sink++;
    return unused;
}

KEEP void one_large_frame(void)
{
    volatile char frame[1200000];
    frame[0] = frame[600000] = 1;
    burn();
    sink += (unsigned char)frame[0];
}

KEEP void on_signal(int number)
{
    burn();
    sink += (unsigned)number;
}

KEEP void on_another_stack(void)
{
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    sink++;
}

KEEP void coroutine(void)
{
    descend(20);
    sink++;
}

KEEP void switch_to_coroutine(void)
{
    static ucontext_t ours, theirs;
    getcontext(&theirs);
    theirs.uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
    theirs.uc_link = &ours;
    makecontext(&theirs, coroutine, 0);
    swapcontext(&ours, &theirs);
}

__attribute__((noreturn)) KEEP void never_returns(void)
{
    burn();
    _exit(0);
}

/* The call is its last instruction, so the return address is in the next function. */
KEEP void ends_in_a_call(void)
{
    sink++;
    never_returns();
}

/* With neither a frame nor unwind tables. */
void bare_leaf(void);
__asm__(".text; .type bare_leaf, @function; bare_leaf:" ASM_LOOP "; .size bare_leaf, . - bare_leaf");

KEEP void calls_bare_leaf(void)
{
    while ((double)work_clock() < seconds * CLOCKS_PER_SEC)
        bare_leaf();
}

__attribute__((cold)) KEEP void rarely(void)
{
    sink++;
}

KEEP void has_cold_part(void)
{
    if (sink == 0) {
        rarely();
        burn();
        rarely();
    }
    sink++;
}

int main(int argc, char **argv)
{
    const char *scene = argc == 3 ? argv[1] : "";
    seconds = argc == 3 ? strtod(argv[2], NULL) : 0;
    pthread_t thread;
    if (strcmp(scene, "deep") == 0)
        deep(NULL);
    else if (strcmp(scene, "deep thread") == 0 && pthread_create(&thread, NULL, deep, NULL) == 0)
        pthread_join(thread, NULL);
    else if (strcmp(scene, "large frame") == 0)
        one_large_frame();
    else if (strcmp(scene, "signal stack") == 0)
        on_another_stack();
    else if (strcmp(scene, "coroutine") == 0)
        switch_to_coroutine();
    else if (strcmp(scene, "no return") == 0)
        ends_in_a_call();
    else if (strcmp(scene, "bare leaf") == 0)
        calls_bare_leaf();
    else if (strcmp(scene, "cold") == 0)
        has_cold_part();
    else
        return 2;
    return sink == 42;
}
