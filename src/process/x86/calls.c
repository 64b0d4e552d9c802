/* The numbers are those of arch/x86/entry/syscalls in Linux. */
#include "base/memory.h"
#include "process/waiting.h"
#include "unwind/x86/registers.h"

enum { NONE = 0xffff };

static const struct call {
    uint16_t wide, narrow;
    uint8_t subject;
    bool survives_stop;
} calls[] = {
    {0, 3, VP_CALL_ON_DESCRIPTOR, false},                                          /* read */
    {1, 4, VP_CALL_ON_DESCRIPTOR, false},                                          /* write */
    {16, 54, VP_CALL_ON_DESCRIPTOR, false},                                        /* ioctl */
    {17, 180, VP_CALL_ON_DESCRIPTOR, false},                                       /* pread64 */
    {18, 181, VP_CALL_ON_DESCRIPTOR, false},                                       /* pwrite64 */
    {19, 145, VP_CALL_ON_DESCRIPTOR, false},                                       /* readv */
    {20, 146, VP_CALL_ON_DESCRIPTOR, false},                                       /* writev */
    {42, 362, VP_CALL_ON_DESCRIPTOR, false},                                       /* connect */
    {43, NONE, VP_CALL_ON_DESCRIPTOR, false},                                      /* accept */
    {44, 369, VP_CALL_ON_DESCRIPTOR, false},                                       /* sendto */
    {45, 371, VP_CALL_ON_DESCRIPTOR, false},                                       /* recvfrom */
    {46, 370, VP_CALL_ON_DESCRIPTOR, false},                                       /* sendmsg */
    {47, 372, VP_CALL_ON_DESCRIPTOR, false},                                       /* recvmsg */
    {72, 221, VP_CALL_ON_DESCRIPTOR, false},                                       /* fcntl */
    {73, 143, VP_CALL_ON_DESCRIPTOR, true},                                        /* flock */
    {74, 118, VP_CALL_ON_DESCRIPTOR, false},                                       /* fsync */
    {75, 148, VP_CALL_ON_DESCRIPTOR, false},                                       /* fdatasync */
    {77, 194, VP_CALL_ON_DESCRIPTOR, false},                                       /* ftruncate */
    {217, 220, VP_CALL_ON_DESCRIPTOR, false},                                      /* getdents64 */
    {277, 314, VP_CALL_ON_DESCRIPTOR, false},                                      /* sync_file_range */
    {285, 324, VP_CALL_ON_DESCRIPTOR, false},                                      /* fallocate */
    {288, 364, VP_CALL_ON_DESCRIPTOR, false},                                      /* accept4 */
    {295, 333, VP_CALL_ON_DESCRIPTOR, false},                                      /* preadv */
    {296, 334, VP_CALL_ON_DESCRIPTOR, false},                                      /* pwritev */
    {306, 344, VP_CALL_ON_DESCRIPTOR, false},                                      /* syncfs */
    {327, 378, VP_CALL_ON_DESCRIPTOR, false},                                      /* preadv2 */
    {328, 379, VP_CALL_ON_DESCRIPTOR, false},                                      /* pwritev2 */
    {202, 240, VP_CALL_ON_FUTEX, true},       {NONE, 422, VP_CALL_ON_FUTEX, true}, /* futex_time64 */
    {7, 168, VP_CALL_ON_NOTHING, true},                                            /* poll */
    {23, 142, VP_CALL_ON_NOTHING, true},                                           /* select */
    {34, 29, VP_CALL_ON_NOTHING, true},                                            /* pause */
    {35, 162, VP_CALL_ON_NOTHING, true},                                           /* nanosleep */
    {61, 114, VP_CALL_ON_NOTHING, true},                                           /* wait4 */
    {130, 179, VP_CALL_ON_NOTHING, true},                                          /* rt_sigsuspend */
    {219, 0, VP_CALL_ON_NOTHING, true},                                            /* restart_syscall */
    {230, 267, VP_CALL_ON_NOTHING, true},                                          /* clock_nanosleep */
    {247, 284, VP_CALL_ON_NOTHING, true},                                          /* waitid */
    {270, 308, VP_CALL_ON_NOTHING, true},                                          /* pselect6 */
    {271, 309, VP_CALL_ON_NOTHING, true},                                          /* ppoll */
};

static struct call find(enum vp_abi abi, uint64_t number)
{
    for (size_t i = 0; i < VP_COUNT(calls) && number < NONE; i++)
        if (number == (abi == VP_ABI_X86_64 ? calls[i].wide : calls[i].narrow))
            return calls[i];
    return (struct call){0};
}

enum vp_call_subject vp_call_subject(enum vp_abi abi, uint64_t number)
{
    return find(abi, number).subject;
}

bool vp_call_survives_stop(enum vp_abi abi, uint64_t number)
{
    return find(abi, number).survives_stop;
}

uint64_t vp_first_argument(const struct vp_registers *registers)
{
    return registers->value[registers->abi == VP_ABI_X86_64 ? VP_RDI : VP_EBX];
}
