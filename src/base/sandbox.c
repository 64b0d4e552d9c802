#include "base/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/memory.h"

#if defined(__SANITIZE_ADDRESS__) /* gcc's way to say it, and then clang's */
#define HAS_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_ASAN
#endif
#endif

enum { NOBODY = 65534 };

static bool drop_privileges(void)
{
    int death_signal = 0;
    pid_t parent = getppid();
    prctl(PR_GET_PDEATHSIG, &death_signal);
    /* In a user namespace there may be no other id to take; the capabilities go all the same. */
    if (geteuid() == 0 && setgroups(0, NULL) == 0 && setresgid(NOBODY, NOBODY, NOBODY) == 0 &&
        setresuid(NOBODY, NOBODY, NOBODY) != 0 && errno != EINVAL && errno != EPERM)
        return false;
    /* A change of user clears the signal that the parent's death sends. */
    if (death_signal && prctl(PR_SET_PDEATHSIG, death_signal) == 0 && getppid() != parent)
        _exit(1);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    return syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0;
}

/* A call that this architecture lacks cannot be added, and stays forbidden. A filter that lacks a rule for
 * want of memory would make its process hang. */
static void allow(scmp_filter_ctx filter, const char *name, const struct scmp_arg_cmp *only_if)
{
    errno = 0;
    seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), only_if != NULL,
                           only_if);
    vp_end_if_out_of_memory();
}

/* Threads, an event loop, and the connection that waits on its socket. It asks a block device for its size.
 */
static void allow_serving(scmp_filter_ctx filter)
{
    static const char *const allowed[] = {
        "accept",
        "accept4",
        "epoll_create1",
        "epoll_ctl",
        "epoll_pwait",
        "epoll_wait",
        "eventfd2",
        "fcntl",
        "fstatfs",
        "chdir",
        "getpeername",
        "getsockname",
        "membarrier",
        "getsockopt",
        "nanosleep",
        "clock_nanosleep",
        "pipe2",
        "preadv",
        "preadv2",
        "rseq",
        "rt_sigaction",
        "rt_sigtimedwait",
        "sched_getaffinity",
        "sched_yield",
        "sendmsg",
        "set_robust_list",
        "setsockopt",
        "shutdown",
        "sigaltstack",
        "signalfd4",
        "writev",
    };
    static const unsigned long questions[] = {BLKROGET, BLKSSZGET, BLKPBSZGET, BLKSECTGET, BLKGETSIZE64};
    for (size_t i = 0; i < VP_COUNT(allowed); i++)
        allow(filter, allowed[i], NULL);
    for (size_t i = 0; i < VP_COUNT(questions); i++)
        allow(filter, "ioctl", &SCMP_A1(SCMP_CMP_EQ, questions[i], 0));
    allow(filter, "clone", &SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    /* A filter cannot see its flags. This answer makes the C library use clone. */
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), seccomp_syscall_resolve_name("clone3"), 0);
}

static void allow_copying(scmp_filter_ctx filter)
{
    static const char *const allowed[] = {"ftruncate", "ftruncate64", "pwrite64"};
    for (size_t i = 0; i < VP_COUNT(allowed); i++)
        allow(filter, allowed[i], NULL);
}

static int filter_system_calls(unsigned long ioctl, void (*allow_more)(scmp_filter_ctx filter))
{
    static const char *const allowed[] = {
        "read",           "pread64",       "write",
        "recvmsg",        "recvfrom",      "recv",
        "sendto",         "send",          "ppoll",
        "ppoll_time64",   "poll",          "close",
        "lseek",          "_llseek",       "fstat",
        "fstat64",        "newfstatat",    "fstatat64",
        "statx",          "brk",           "munmap",
        "mremap",         "madvise",       "futex",
        "sysinfo",        "getrandom",     "getpid",
        "gettid",         "clock_gettime", "clock_gettime64",
        "rt_sigprocmask", "rt_sigreturn",  "restart_syscall",
        "exit",           "exit_group",
    };
    static const char *const mapping[] = {"mmap", "mmap2", "mprotect"}, *const flags[] = {"fcntl", "fcntl64"};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    if (!filter)
        return -ENOMEM;
    for (size_t i = 0; i < VP_COUNT(allowed); i++)
        allow(filter, allowed[i], NULL);
    for (size_t i = 0; i < VP_COUNT(mapping); i++)
        allow(filter, mapping[i], &SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    for (size_t i = 0; i < VP_COUNT(flags); i++)
        allow(filter, flags[i], &SCMP_A1(SCMP_CMP_LE, F_GETFL, 0));
#ifdef HAS_ASAN /* which asks this before any call that does not return */
    allow(filter, "sigaltstack", NULL);
#endif
    if (ioctl)
        allow(filter, "ioctl", &SCMP_A1(SCMP_CMP_EQ, ioctl, 0));
    if (allow_more)
        allow_more(filter);
    int result = seccomp_load(filter);
    seccomp_release(filter);
    return result;
}

static bool enter(unsigned long allowed_ioctl, void (*allow_more)(scmp_filter_ctx filter), struct vp_err *err)
{
#ifndef HAS_ASAN /* which reserves terabytes */
    setrlimit(RLIMIT_DATA, &(struct rlimit){(rlim_t)2 << 30, (rlim_t)2 << 30});
#endif
    bool dropped = drop_privileges();
    int cause = errno, result = filter_system_calls(allowed_ioctl, allow_more);
    errno = result != 0 ? -result : cause;
    return (dropped && result == 0) || vp_fail_errno(err, "use a kernel with seccomp filters",
                                                     "cannot confine the process that reads untrusted input");
}

bool vp_sandbox_enter(unsigned long allowed_ioctl, struct vp_err *err)
{
    return enter(allowed_ioctl, NULL, err);
}

bool vp_sandbox_enter_as_copier(struct vp_err *err)
{
    return enter(0, allow_copying, err);
}

bool vp_sandbox_enter_as_server(struct vp_err *err)
{
    return enter(0, allow_serving, err);
}
