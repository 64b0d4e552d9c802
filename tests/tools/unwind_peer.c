/* unwind_peer COUNT PROGRAM [ARG]...: interrupts a running program up to COUNT times, unwinds it with our
 * unwinder and with libdw, and prints "STACKS WHOLE DIFFERENT". */
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdio.h>

#include "tools/traced.h"

static struct vp_trace ours;
static VP_VEC(uint64_t) theirs;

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

int main(int argc, char **argv)
{
    if (argc < 3 || !start_traced(argv + 2))
        return 2;
    long stacks = 0, whole = 0, different = 0;
    for (long count = strtol(argv[1], NULL, 10); stacks < count && interrupt(); stacks++) {
        survey_traced();
        struct moment moment = moment_of_traced();
        walk_own_process(&tasks, (uint32_t)pid, &moment.registers, &moment.stack, &ours);
        unwind_with_libdw();
        whole += ours.end == VP_END_COMPLETE && ours.depth == theirs.count;
        different += !agree();
        ptrace(PTRACE_CONT, pid, NULL, NULL);
        usleep(1500);
    }
    end_traced();
    printf("%ld %ld %ld\n", stacks, whole, different);
    return 0;
}
