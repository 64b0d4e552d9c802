/* A parent that works in slices of 0.5 ms, and forks and reaps an idle child after each. */
#include <err.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) void parent_slice(void)
{
    clock_t until = clock() + CLOCKS_PER_SEC / 2000;

    while (clock() < until)
        for (volatile unsigned i = 0; i < 50000; i++)
            ;
}

int main(void)
{
    while (clock() < CLOCKS_PER_SEC) {
        parent_slice();
        pid_t pid = fork();
        if (pid == 0)
            _exit(0);
        if (pid < 0 || waitpid(pid, NULL, 0) < 0)
            err(1, "fork");
    }
    printf("parent %d used %.3f s of CPU\n", (int)getpid(), (double)clock() / CLOCKS_PER_SEC);
    return 0;
}
