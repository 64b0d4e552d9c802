/* The numbers are those of arch/x86/entry/syscalls in Linux. */
#include "process/calls.h"

const struct vp_system_call vp_calls_x86_64[] = {
    {0, VP_CALL_ON_DESCRIPTOR, false},   /* read */
    {1, VP_CALL_ON_DESCRIPTOR, false},   /* write */
    {16, VP_CALL_ON_DESCRIPTOR, false},  /* ioctl */
    {17, VP_CALL_ON_DESCRIPTOR, false},  /* pread64 */
    {18, VP_CALL_ON_DESCRIPTOR, false},  /* pwrite64 */
    {19, VP_CALL_ON_DESCRIPTOR, false},  /* readv */
    {20, VP_CALL_ON_DESCRIPTOR, false},  /* writev */
    {42, VP_CALL_ON_DESCRIPTOR, false},  /* connect */
    {43, VP_CALL_ON_DESCRIPTOR, false},  /* accept */
    {44, VP_CALL_ON_DESCRIPTOR, false},  /* sendto */
    {45, VP_CALL_ON_DESCRIPTOR, false},  /* recvfrom */
    {46, VP_CALL_ON_DESCRIPTOR, false},  /* sendmsg */
    {47, VP_CALL_ON_DESCRIPTOR, false},  /* recvmsg */
    {72, VP_CALL_ON_DESCRIPTOR, false},  /* fcntl */
    {73, VP_CALL_ON_DESCRIPTOR, true},   /* flock */
    {74, VP_CALL_ON_DESCRIPTOR, false},  /* fsync */
    {75, VP_CALL_ON_DESCRIPTOR, false},  /* fdatasync */
    {77, VP_CALL_ON_DESCRIPTOR, false},  /* ftruncate */
    {217, VP_CALL_ON_DESCRIPTOR, false}, /* getdents64 */
    {277, VP_CALL_ON_DESCRIPTOR, false}, /* sync_file_range */
    {285, VP_CALL_ON_DESCRIPTOR, false}, /* fallocate */
    {288, VP_CALL_ON_DESCRIPTOR, false}, /* accept4 */
    {295, VP_CALL_ON_DESCRIPTOR, false}, /* preadv */
    {296, VP_CALL_ON_DESCRIPTOR, false}, /* pwritev */
    {306, VP_CALL_ON_DESCRIPTOR, false}, /* syncfs */
    {327, VP_CALL_ON_DESCRIPTOR, false}, /* preadv2 */
    {328, VP_CALL_ON_DESCRIPTOR, false}, /* pwritev2 */
    {202, VP_CALL_ON_FUTEX, true},       /* futex */
    {7, VP_CALL_ON_NOTHING, true},       /* poll */
    {23, VP_CALL_ON_NOTHING, true},      /* select */
    {34, VP_CALL_ON_NOTHING, true},      /* pause */
    {35, VP_CALL_ON_NOTHING, true},      /* nanosleep */
    {61, VP_CALL_ON_NOTHING, true},      /* wait4 */
    {130, VP_CALL_ON_NOTHING, true},     /* rt_sigsuspend */
    {219, VP_CALL_ON_NOTHING, true},     /* restart_syscall */
    {230, VP_CALL_ON_NOTHING, true},     /* clock_nanosleep */
    {247, VP_CALL_ON_NOTHING, true},     /* waitid */
    {270, VP_CALL_ON_NOTHING, true},     /* pselect6 */
    {271, VP_CALL_ON_NOTHING, true},     /* ppoll */
    {0},
};

const struct vp_system_call vp_calls_i386[] = {
    {3, VP_CALL_ON_DESCRIPTOR, false},   /* read */
    {4, VP_CALL_ON_DESCRIPTOR, false},   /* write */
    {54, VP_CALL_ON_DESCRIPTOR, false},  /* ioctl */
    {180, VP_CALL_ON_DESCRIPTOR, false}, /* pread64 */
    {181, VP_CALL_ON_DESCRIPTOR, false}, /* pwrite64 */
    {145, VP_CALL_ON_DESCRIPTOR, false}, /* readv */
    {146, VP_CALL_ON_DESCRIPTOR, false}, /* writev */
    {362, VP_CALL_ON_DESCRIPTOR, false}, /* connect */
    {369, VP_CALL_ON_DESCRIPTOR, false}, /* sendto */
    {371, VP_CALL_ON_DESCRIPTOR, false}, /* recvfrom */
    {370, VP_CALL_ON_DESCRIPTOR, false}, /* sendmsg */
    {372, VP_CALL_ON_DESCRIPTOR, false}, /* recvmsg */
    {221, VP_CALL_ON_DESCRIPTOR, false}, /* fcntl */
    {143, VP_CALL_ON_DESCRIPTOR, true},  /* flock */
    {118, VP_CALL_ON_DESCRIPTOR, false}, /* fsync */
    {148, VP_CALL_ON_DESCRIPTOR, false}, /* fdatasync */
    {194, VP_CALL_ON_DESCRIPTOR, false}, /* ftruncate */
    {220, VP_CALL_ON_DESCRIPTOR, false}, /* getdents64 */
    {314, VP_CALL_ON_DESCRIPTOR, false}, /* sync_file_range */
    {324, VP_CALL_ON_DESCRIPTOR, false}, /* fallocate */
    {364, VP_CALL_ON_DESCRIPTOR, false}, /* accept4 */
    {333, VP_CALL_ON_DESCRIPTOR, false}, /* preadv */
    {334, VP_CALL_ON_DESCRIPTOR, false}, /* pwritev */
    {344, VP_CALL_ON_DESCRIPTOR, false}, /* syncfs */
    {378, VP_CALL_ON_DESCRIPTOR, false}, /* preadv2 */
    {379, VP_CALL_ON_DESCRIPTOR, false}, /* pwritev2 */
    {240, VP_CALL_ON_FUTEX, true},       /* futex */
    {422, VP_CALL_ON_FUTEX, true},       /* futex_time64 */
    {168, VP_CALL_ON_NOTHING, true},     /* poll */
    {142, VP_CALL_ON_NOTHING, true},     /* select */
    {29, VP_CALL_ON_NOTHING, true},      /* pause */
    {162, VP_CALL_ON_NOTHING, true},     /* nanosleep */
    {114, VP_CALL_ON_NOTHING, true},     /* wait4 */
    {179, VP_CALL_ON_NOTHING, true},     /* rt_sigsuspend */
    {0, VP_CALL_ON_NOTHING, true},       /* restart_syscall */
    {267, VP_CALL_ON_NOTHING, true},     /* clock_nanosleep */
    {284, VP_CALL_ON_NOTHING, true},     /* waitid */
    {308, VP_CALL_ON_NOTHING, true},     /* pselect6 */
    {309, VP_CALL_ON_NOTHING, true},     /* ppoll */
    {0},
};
