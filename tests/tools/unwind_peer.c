/* unwind_peer COUNT PROGRAM [ARG]...: interrupts a running program up to COUNT times, unwinds it with our
 * unwinder and with libdw, and prints "STACKS WHOLE DIFFERENT". */
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/proc.h"
#include "perfabi/registers.h"
#include "source/perf/survey.h"
#include "tools/own_walk.h"

static struct vp_tasks tasks;
static struct vp_trace ours;
static VP_VEC(uint64_t) theirs;
static pid_t pid;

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

static void unwind_ourselves(struct vp_survey *survey)
{
    static uint8_t bytes[1 << 20];
    vp_survey_process(survey, (uint32_t)pid, &(struct vp_sink){apply, NULL});
    struct vp_registers registers = read_registers();
    struct vp_stack_window stack = {registers.value[vp_arch_of(registers.abi)->sp], bytes, 0, NULL};
    VP_FREED char *path = vp_format("/proc/%d/mem", pid);
    VP_CLOSED int memory = open(path, O_RDONLY);
    ssize_t length = pread(memory, bytes, sizeof bytes, (off_t)stack.address);
    stack.length = length > 0 ? (size_t)length : 0;
    walk_own_process(&tasks, (uint32_t)pid, &registers, &stack, &ours);
}

static bool has_rule(Dwfl *session, Dwarf_Addr pc)
{
    Dwarf_Addr bias;
    Dwfl_Module *module = dwfl_addrmodule(session, pc);
    Dwarf_CFI *table = module ? dwfl_module_eh_cfi(module, &bias) : NULL;
    VP_FREED Dwarf_Frame *rule = NULL;
    return table && dwarf_cfi_addrframe(table, pc - bias, &rule) == 0;
}

/* Past code without a rule, such as a PLT stub of arm64, libdw only guesses. */
static int collect(Dwfl_Frame *frame, void *session)
{
    Dwarf_Addr pc;
    bool interrupted;
    if (!dwfl_frame_pc(frame, &pc, &interrupted) || theirs.count == VP_MAX_DEPTH)
        return DWARF_CB_ABORT;
    vp_vec_push(&theirs, pc - !interrupted);
    return has_rule(session, pc - !interrupted) ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word crc, char **found)
{
    (void)module, (void)data, (void)name, (void)base, (void)file, (void)link, (void)crc, (void)found;
    return -1;
}

static void unwind_with_libdw(void)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                             .find_debuginfo = find_no_debug_file};
    Dwfl *session = dwfl_begin(&callbacks);
    theirs.count = 0;
    if (dwfl_linux_proc_report(session, pid) == 0 && dwfl_report_end(session, NULL, NULL) == 0 &&
        dwfl_linux_proc_attach(session, pid, true) == 0)
        dwfl_getthread_frames(session, pid, collect, session);
    dwfl_end(session);
}

/* Where one of the two gives up, the other may go on; but each frame that both have must be the same. */
static bool agree(void)
{
    for (size_t i = 0; i < ours.depth && i < theirs.count; i++) {
        if (ours.address[i] != theirs.at[i]) {
            fprintf(stderr, "frame %zu: ours %" PRIx64 ", libdw's %" PRIx64 "\n", i, ours.address[i],
                    theirs.at[i]);
            return false;
        }
    }
    return true;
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

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    pid = fork();
    if (pid == 0) {
        execvp(argv[2], argv + 2);
        _exit(127);
    }
    usleep(50000);
    if (pid < 0 || ptrace(PTRACE_SEIZE, pid, NULL, NULL) != 0)
        return 1;
    struct vp_survey survey = {0};
    long stacks = 0, whole = 0, different = 0;
    for (long count = strtol(argv[1], NULL, 10); stacks < count && interrupt(); stacks++) {
        unwind_ourselves(&survey);
        unwind_with_libdw();
        whole += ours.end == VP_END_COMPLETE && ours.depth == theirs.count;
        different += !agree();
        ptrace(PTRACE_CONT, pid, NULL, NULL);
        usleep(1500);
    }
    kill(pid, SIGKILL);
    vp_survey_free(&survey);
    printf("%ld %ld %ld\n", stacks, whole, different);
    return 0;
}
