#include "stream/ledger.h"

#include <stddef.h>

/* A remedy here is read long after the recording, so it must hold whoever made that. doctor knows who asks.
 * query/remedy.c has others for the machines on which these would not work. */

static const struct vp_reason other = {"other", "a reason that this release does not know",
                                       "open the profile with a newer virtprof"};

static const struct vp_reason losses[VP_LOSS_COUNT] = {
    [VP_LOSS_RING_FULL] = {"ring_full", "the kernel's buffer was full",
                           VP_LOWER_RATE " or --stack-size, or raise --buffer-size"},
    [VP_LOSS_THROTTLED] = {"throttled", "the kernel throttled the event (estimated from the time it was off)",
                           VP_LOWER_RATE ", or raise the sysctl kernel.perf_event_max_sample_rate"},
    [VP_LOSS_SAMPLER_LATE] = {"sampler_late", "the guest's sampler could not keep its rate",
                              "lower --guest-freq, or leave the host a free CPU"},
    [VP_LOSS_READER_BEHIND] = {"reader_behind", "samples came faster than they could be named",
                               "lower --guest-freq; for Xenoprof, raise the event's period"},
    [VP_LOSS_VCPU_UNREADABLE] =
        {"vcpu_unreadable", "the vCPU's state could not be read",
         "a few are usual as a guest starts or ends; if there are many, run virtprof-agent in it"},
    [VP_LOSS_BAD_RECORD] = {"bad_record", "the record was malformed", VP_NO_REMEDY},
    [VP_LOSS_HYPERVISOR_RING_FULL] = {"xen_ring_full", "Xenoprof's buffer was full (Xen's own count)",
                                      "raise the event's period"},
    [VP_LOSS_BY_HARDWARE] = {"by_hardware", "the processor could not tell which event a sample was for",
                             "record one precise event at a time"},
    [VP_LOSS_NOT_WRITTEN] = {"not_written", "the daemon could not write to its folder",
                             "free some space there, or lower --max-size"},
    [VP_LOSS_BY_KERNEL] = {"by_kernel", "the kernel discarded them, though its buffer had room",
                           VP_NO_REMEDY},
    [VP_LOSS_TASK_LIST_CHANGED] =
        {"task_list_changed",
         "the guest's list of tasks kept changing while it was read, so some may be missing", "try again"},
    [VP_LOSS_TASK_LIST_CORRUPT] = {"task_list_corrupt",
                                   "the guest's list of tasks is cyclic or damaged, so some may be missing",
                                   VP_NO_REMEDY},
    [VP_LOSS_TOO_MANY_TASKS] =
        {"too_many_tasks",
         "the guest has over 65,536 tasks, or their stacks take too much time or memory, so some are missing",
         "run virtprof stacks -p in the guest"},
    [VP_LOSS_UNSAMPLED] = {"unsampled",
                           "CPU time that the kernel charged to the target, but took no samples of",
                           "if its tasks are short-lived, " VP_RAISE_RATE ", or record with -a"},
    [VP_LOSS_IN_KERNEL] = {"in_kernel", "CPU time in the kernel, which the user was not allowed to sample",
                           "set the sysctl kernel.perf_event_paranoid=1, or record with CAP_PERFMON"},
};

#define NOT_ON_DISK "the guest's disk does not hold the file as it runs"
#define NOT_ON_DISK_REMEDY "record again once the guest has written it out, or add root=DIR to --guest"
#define DISK_FAILED "the file is on a disk of the guest's that could not be read"
#define DISK_FAILED_REMEDY "see the profile's notes, or add root=DIR to --guest"
#define DISK_SLOW "the file had not yet come from the guest's disk"
#define DISK_SLOW_REMEDY "record again: files that have come are cached"

static const struct vp_reason unnamed_frames[VP_UNNAMED_COUNT] = {
    [VP_NAMED] = {"named", "named", NULL},
    [VP_UNNAMED_NO_MAPPING] =
        {"no_mapping", "the address is in no known code",
         "list the addresses with report --sort address, and name those that you know with --add-mapping"},
    [VP_UNNAMED_NO_SYMBOL] = {"no_symbol", "no symbol covers the address",
                              "install the file's debug package where it runs and record again, or give "
                              "report --symbols DIR, or set DEBUGINFOD_URLS"},
    [VP_UNNAMED_FILE_UNREADABLE] =
        {"file_unreadable", "the mapped file was gone, replaced or unreadable",
         "give report --symbols DIR with a copy, or keep the file in place while recording, and readable"},
    [VP_UNNAMED_ANONYMOUS_CODE] = {"anonymous_code", "generated code that belongs to no file",
                                   "have its runtime write a perf map or a jitdump file"},
    [VP_UNNAMED_KERNEL_HIDDEN] = {"kernel_hidden", "the kernel's symbol addresses are hidden",
                                  "let the recorder see them: virtprof doctor says how, under kptr_restrict"},
    [VP_UNNAMED_GUEST_KERNEL_UNKNOWN] =
        {"guest_kernel_unknown", "no Linux kernel was found in the guest",
         "unless it was booting, add kernel=FILE, the ELF file that it runs, to --guest"},
    [VP_UNNAMED_GUEST_LAYOUT_UNKNOWN] =
        {"guest_layout_unknown",
         "the guest's kernel does not describe a structure, and its layout could not be derived",
         "add kernel=FILE, a vmlinux with DWARF, to --guest"},
    [VP_UNNAMED_NOT_IN_GUEST_MEMORY] =
        {"not_in_guest_memory", "the file's symbols are not in the guest's memory",
         "add disk=IMAGE or root=DIR to --guest, or give report --symbols DIR"},
    [VP_UNNAMED_GUEST_TASK_GONE] = {"guest_task_gone",
                                    "the guest's task had exited or changed before it was read",
                                    VP_BY_CHANCE},
    [VP_UNNAMED_GUEST_CORRUPT] =
        {"guest_corrupt", "the guest's kernel structures made no sense",
         "a few are usual as the guest changes them; if there are many, run virtprof-agent in it"},
    [VP_UNNAMED_GUEST_UNREADABLE] = {"guest_unreadable", "the guest's memory is encrypted or unreadable",
                                     "run virtprof-agent in the guest"},
    [VP_UNNAMED_NESTED_GUEST] = {"nested_guest", "the guest was running a guest of its own",
                                 "run virtprof inside the outer guest"},
    [VP_UNNAMED_IN_GUEST] = {"in_guest", "the thread was running a virtual machine",
                             "record that machine with --guest"},
    [VP_UNNAMED_GUEST_READ_LATE] =
        {"guest_read_late", "the guest's memory could not be read fast enough",
         "lower --guest-freq; for QEMU, also allow ptrace on it (see virtprof doctor)"},
    [VP_UNNAMED_NOT_IMPORTED] =
        {"not_imported", "the imported file has no name for it, and its symbols are not here",
         "import it where it was recorded, or give import --symbols, --kallsyms or --guest-kallsyms"},
    [VP_UNNAMED_GUEST_ADDRESS_ONLY] =
        {"guest_address_only", "only the address in the guest was to be had",
         "leave out --no-hold, record where BPF is allowed, or run virtprof-agent in the guest"},
    [VP_UNNAMED_HYPERVISOR_UNKNOWN] = {"xen_unknown", "the symbols of the Xen hypervisor are not known",
                                       "add xen=FILE, its xen-syms, to --guest"},
    [VP_UNNAMED_TASK_UNKNOWN] = {"task_unknown",
                                 "Xenoprof does not say which process ran, and the address does not tell",
                                 "see the timer's samples, which have their tasks"},
    [VP_UNNAMED_VCPU_NEW] = {"vcpu_new", "the vCPU had only just started, so only its address was taken",
                             VP_BY_CHANCE},
    [VP_UNNAMED_NOT_ON_GUEST_DISK] = {"not_on_guest_disk", NOT_ON_DISK, NOT_ON_DISK_REMEDY},
    [VP_UNNAMED_GUEST_DISK_FAILED] = {"guest_disk_failed", DISK_FAILED, DISK_FAILED_REMEDY},
    [VP_UNNAMED_GUEST_DISK_SLOW] = {"guest_disk_slow", DISK_SLOW, DISK_SLOW_REMEDY},
    [VP_UNNAMED_FOREIGN_CODE] = {"arm32_code", "it is 32-bit Arm code, which is not supported", VP_NO_REMEDY},
    [VP_UNNAMED_SYMBOLS_DAMAGED] =
        {"symbols_damaged", "the file's symbol table is damaged, too large, or compressed in an unknown way",
         "give report --symbols DIR, with a sound copy"},
    [VP_UNNAMED_FUNCTION_GONE] =
        {"function_gone", "a runtime had freed, moved or swapped out the function before its name was read",
         VP_BY_CHANCE},
};

static const struct vp_reason stack_ends[VP_END_COUNT] = {
    [VP_END_COMPLETE] = {"complete", "the stack reached its root", NULL},
    [VP_END_NOT_RECORDED] = {"not_recorded", "no stacks were recorded", NULL},
    [VP_END_NO_UNWIND_INFO] =
        {"no_unwind_info", "a function has no unwind table, and its code does not show where its caller is",
         "give assembly .cfi directives, and generated code a frame pointer; build other code without "
         "-fno-asynchronous-unwind-tables"},
    [VP_END_COPY_TOO_SHORT] =
        {"copy_too_short", "the stack is deeper than the part that was copied",
         "raise --stack-size; past 64K, the host needs BPF (record -v says why it is not used)"},
    [VP_END_BAD_FRAME] = {"bad_frame", "the unwind tables did not fit the stack",
                          "mend the .cfi directives of any assembly at the stack's end; a few are usual"},
    [VP_END_NO_MAPPING] =
        {"no_mapping", "a return address is in no known code",
         "if it is generated code, have its runtime keep frame pointers, and write a perf map"},
    [VP_END_TOO_DEEP] = {"too_deep", "the stack has more frames than the limit", VP_NO_REMEDY},
    [VP_END_NO_USER_STATE] = {"no_user_state", "the thread's user registers or stack could not be read",
                              VP_BY_CHANCE},
    [VP_END_GUEST_NOT_HELD] = {"guest_not_held", "the vCPU could not be held while its stack was read",
                               "give a KVM guest as kvm:PID, allow ptrace on an emulator (see virtprof "
                               "doctor), or run virtprof-agent in the guest"},
    [VP_END_GUEST_UNKNOWN] = {"guest_unknown", "the guest's kernel or its running task is not known",
                              "unless it was booting, add kernel=FILE, a vmlinux with DWARF, to --guest"},
    [VP_END_GUEST_TASK_GONE] = {"guest_task_gone",
                                "the guest's task had exited or changed before it was read", VP_BY_CHANCE},
    [VP_END_NOT_IN_GUEST_MEMORY] = {"not_in_guest_memory",
                                    "a file's unwind tables are not in the guest's memory",
                                    "add disk=IMAGE or root=DIR to --guest"},
    [VP_END_OTHER_STACK] = {"other_stack", "the stack goes on in another, which was not copied",
                            "BPF copies both, for a privileged user (record -v says why it is not used)"},
    [VP_END_NO_FRAME_POINTER] = {"no_frame_pointer", "generated code may keep no frame pointer",
                                 "have its runtime keep frame pointers, and write a perf map"},
    [VP_END_NO_VCPU_STATE] =
        {"no_vcpu_state", "the vCPU was not stopped for its stack pointer",
         "leave out --no-hold and --no-bpf, raise --max-pause, or run virtprof-agent in the guest"},
    [VP_END_HYPERVISOR_GAVE_NO_MORE] = {"xen_gave_no_more",
                                        "Xen took the sample, and gives callers by frame pointers at most",
                                        "see the timer's samples, which have whole stacks"},
    [VP_END_IMPORTED_TRUNCATED] = {"imported_truncated", "the imported file marks the stack as truncated",
                                   "make the file again with deeper stacks, in the tool that wrote it"},
    [VP_END_NOT_ON_GUEST_DISK] = {"not_on_guest_disk", NOT_ON_DISK, NOT_ON_DISK_REMEDY},
    [VP_END_GUEST_DISK_FAILED] = {"guest_disk_failed", DISK_FAILED, DISK_FAILED_REMEDY},
    [VP_END_GUEST_DISK_SLOW] = {"guest_disk_slow", DISK_SLOW, DISK_SLOW_REMEDY},
    [VP_END_TASK_MOVED] = {"task_moved", "the task ran while its stack was read, so that was dropped",
                           VP_BY_CHANCE},
    [VP_END_TASK_RUNS] = {"task_runs", "the task is on a CPU whose registers could not be had",
                          "see where it runs with virtprof record"},
    [VP_END_TASK_DENIED] = {"task_denied", "the task may not be traced by the user who asked",
                            "virtprof doctor says what that takes, under capabilities and ptrace_scope"},
    [VP_END_FOREIGN_CODE] = {"arm32_code", "the stack goes on in 32-bit Arm code, which is not supported",
                             VP_NO_REMEDY},
    [VP_END_RUNTIME_UNKNOWN] = {"runtime_unknown",
                                "the runtime's version is not known, so there are only native frames",
                                VP_KNOWN_RUNTIMES},
    [VP_END_RUNTIME_NOT_COPIED] =
        {"runtime_not_copied",
         "the runtime's frames were not copied at the sample, so there are only native ones",
         "unless the process had just started, BPF copies them, for a privileged user (record -v says why it "
         "is not used)"},
    [VP_END_RUNTIME_UNREADABLE] =
        {"runtime_unreadable",
         "the runtime's frames were half made, damaged or out of reach, so there are only native ones",
         VP_BY_CHANCE},
    [VP_END_RUNTIME_BAD_FRAME] = {"runtime_bad_frame",
                                  "a runtime's frame was half made, or its code was gone before it was read",
                                  VP_BY_CHANCE},
};

const struct vp_reason *vp_loss_reason(unsigned loss)
{
    return loss < VP_LOSS_COUNT ? &losses[loss] : &other;
}

const struct vp_reason *vp_unnamed_reason(unsigned unnamed)
{
    return unnamed < VP_UNNAMED_COUNT ? &unnamed_frames[unnamed] : &other;
}

const struct vp_reason *vp_stack_end_reason(unsigned end)
{
    return end < VP_END_COUNT ? &stack_ends[end] : &other;
}
