#include <err.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* clock() counts microseconds, from zero in each process. */
#define BURN_UNTIL(microseconds)                                                                             \
    while (clock() < (microseconds))                                                                         \
        for (volatile unsigned i = 0; i < 100000; i++)

void parent_setup(void)
{
    BURN_UNTIL(30000);
}

void child_hot(void)
{
    BURN_UNTIL(1400);
}

void spawn_one(void)
{
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork): this is the case */
    pid_t pid = vfork();

    if (pid == 0) {
        child_hot();
        _exit(0);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    if (pid < 0 || waitpid(pid, NULL, 0) < 0)
        err(1, "vfork");
}

int main(void)
{
    parent_setup();
    for (int i = 0; i < 750; i++)
        spawn_one();
    return 0;
}
