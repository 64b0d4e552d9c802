/* churn FOLDER PROGRAM [ARG]...: runs short processes until it is killed, some fifty a second. Every tenth is
 * a new copy of PROGRAM under a new name, which is deleted as it ends. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

static void copy(const char *from, const char *to)
{
    int in = open(from, O_RDONLY), out = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    while (sendfile(out, in, NULL, 1 << 20) > 0) {
    }
    close(in);
    close(out);
}

int main(int argc, char **argv)
{
    for (unsigned round = 0; argc > 2; round++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/copy%u", argv[1], round);
        if (round % 10 == 0)
            copy(argv[2], path);
        if (fork() == 0) {
            execv(round % 10 == 0 ? path : argv[2], argv + 2);
            _exit(127);
        }
        wait(NULL);
        unlink(path);
        usleep(12000);
    }
    return 2;
}
