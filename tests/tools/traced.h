/* traced.h: a program that a test starts, and interrupts to look at its stack. */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/proc.h"
#include "perfabi/registers.h"
#include "source/perf/survey.h"
#include "tools/own_walk.h"

static struct vp_tasks tasks;
static struct vp_survey survey;
static pid_t pid;

static bool start_traced(char **command)
{
    pid = fork();
    if (pid == 0) {
        execvp(command[0], command);
        _exit(127);
    }
    usleep(50000);
    return pid > 0 && ptrace(PTRACE_SEIZE, pid, NULL, (void *)PTRACE_O_EXITKILL) == 0;
}

static void end_traced(void)
{
    kill(pid, SIGKILL);
    vp_survey_free(&survey);
}

static bool interrupt(void)
{
    int status = 0;
    ptrace(PTRACE_INTERRUPT, pid, NULL, NULL);
    while (waitpid(pid, &status, 0) == pid && WIFSTOPPED(status) && status >> 16 != PTRACE_EVENT_STOP) {
        ptrace(PTRACE_CONT, pid, NULL, (void *)(intptr_t)WSTOPSIG(status));
        usleep(200);
        ptrace(PTRACE_INTERRUPT, pid, NULL, NULL);
    }
    return WIFSTOPPED(status);
}

static void apply(void *context, const struct vp_event *event)
{
    (void)context;
    vp_tasks_apply(&tasks, event);
}

static struct vp_registers read_registers(void)
{
    uint8_t bytes[512];
    struct iovec room = {bytes, sizeof bytes};
    struct vp_registers registers;
    if (ptrace(PTRACE_GETREGSET, pid, (void *)NT_PRSTATUS, &room) != 0 ||
        !vp_parse_saved_registers(bytes, room.iov_len, &registers))
        abort();
    return registers;
}

static void survey_traced(void)
{
    vp_survey_process(&survey, (uint32_t)pid, &(struct vp_sink){apply, NULL});
}

struct moment {
    struct vp_registers registers;
    struct vp_stack_window stack;
};

static struct moment moment_of_traced(void)
{
    static uint8_t bytes[1 << 20];
    struct vp_registers registers = read_registers();
    struct vp_stack_window stack = {registers.value[vp_arch_of(registers.abi)->sp], bytes, 0, NULL};
    VP_FREED char *path = vp_format("/proc/%d/mem", pid);
    VP_CLOSED int memory = open(path, O_RDONLY);
    ssize_t length = pread(memory, bytes, sizeof bytes, (off_t)stack.address);
    stack.length = length > 0 ? (size_t)length : 0;
    return (struct moment){registers, stack};
}
