/* kill_when SIGNAL PID COMMAND: halts the process around each of its ioctls to run the command, and sends it
 * the signal there once that succeeds. Fails if it never does. */
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

int main(int argc, char **argv)
{
    pid_t pid = argc == 4 ? (pid_t)strtol(argv[2], NULL, 10) : 0;
    if (pid <= 1 || ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACESYSGOOD) != 0 ||
        ptrace(PTRACE_INTERRUPT, pid, 0, 0) != 0)
        return 2;
    struct user_regs_struct registers;
    for (int tries = 0, status; tries < 100 && waitpid(pid, &status, 0) == pid;
         ptrace(PTRACE_SYSCALL, pid, 0, 0)) {
        if (WSTOPSIG(status) != (SIGTRAP | 0x80) || ptrace(PTRACE_GETREGS, pid, 0, &registers) != 0 ||
            registers.orig_rax != SYS_ioctl)
            continue;
        tries++;
        if (system(argv[3]) == 0)
            return kill(pid, (int)strtol(argv[1], NULL, 10));
    }
    return 1;
}
