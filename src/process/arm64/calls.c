/* The numbers are those of include/uapi/asm-generic/unistd.h in Linux. */
#include "process/calls.h"

const struct vp_system_call vp_calls_arm64[] = {
    {63, VP_CALL_ON_DESCRIPTOR, false},  /* read */
    {64, VP_CALL_ON_DESCRIPTOR, false},  /* write */
    {29, VP_CALL_ON_DESCRIPTOR, false},  /* ioctl */
    {67, VP_CALL_ON_DESCRIPTOR, false},  /* pread64 */
    {68, VP_CALL_ON_DESCRIPTOR, false},  /* pwrite64 */
    {65, VP_CALL_ON_DESCRIPTOR, false},  /* readv */
    {66, VP_CALL_ON_DESCRIPTOR, false},  /* writev */
    {203, VP_CALL_ON_DESCRIPTOR, false}, /* connect */
    {202, VP_CALL_ON_DESCRIPTOR, false}, /* accept */
    {206, VP_CALL_ON_DESCRIPTOR, false}, /* sendto */
    {207, VP_CALL_ON_DESCRIPTOR, false}, /* recvfrom */
    {211, VP_CALL_ON_DESCRIPTOR, false}, /* sendmsg */
    {212, VP_CALL_ON_DESCRIPTOR, false}, /* recvmsg */
    {25, VP_CALL_ON_DESCRIPTOR, false},  /* fcntl */
    {32, VP_CALL_ON_DESCRIPTOR, true},   /* flock */
    {82, VP_CALL_ON_DESCRIPTOR, false},  /* fsync */
    {83, VP_CALL_ON_DESCRIPTOR, false},  /* fdatasync */
    {46, VP_CALL_ON_DESCRIPTOR, false},  /* ftruncate */
    {61, VP_CALL_ON_DESCRIPTOR, false},  /* getdents64 */
    {84, VP_CALL_ON_DESCRIPTOR, false},  /* sync_file_range */
    {47, VP_CALL_ON_DESCRIPTOR, false},  /* fallocate */
    {242, VP_CALL_ON_DESCRIPTOR, false}, /* accept4 */
    {69, VP_CALL_ON_DESCRIPTOR, false},  /* preadv */
    {70, VP_CALL_ON_DESCRIPTOR, false},  /* pwritev */
    {267, VP_CALL_ON_DESCRIPTOR, false}, /* syncfs */
    {286, VP_CALL_ON_DESCRIPTOR, false}, /* preadv2 */
    {287, VP_CALL_ON_DESCRIPTOR, false}, /* pwritev2 */
    {98, VP_CALL_ON_FUTEX, true},        /* futex */
    {101, VP_CALL_ON_NOTHING, true},     /* nanosleep */
    {260, VP_CALL_ON_NOTHING, true},     /* wait4 */
    {133, VP_CALL_ON_NOTHING, true},     /* rt_sigsuspend */
    {128, VP_CALL_ON_NOTHING, true},     /* restart_syscall */
    {115, VP_CALL_ON_NOTHING, true},     /* clock_nanosleep */
    {95, VP_CALL_ON_NOTHING, true},      /* waitid */
    {72, VP_CALL_ON_NOTHING, true},      /* pselect6 */
    {73, VP_CALL_ON_NOTHING, true},      /* ppoll */
    {0},
};
