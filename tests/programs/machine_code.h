/* machine_code.h: code that the workloads generate or write by hand, for the CPU that they are built for. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* FRAMED_LOOP and BARE_LOOP count their first argument down to zero, with a frame and without. On either CPU,
 * the first one's loop starts at byte 4, and is within the 11 bytes that the tests' perf maps give it.
 * FIXED_LOOP(N) makes no frame, and counts N times 65,536. ASM_LOOP is such a loop as text. */
#ifdef __aarch64__
#define WORD(x) (uint8_t)(x), (uint8_t)((x) >> 8), (uint8_t)((x) >> 16), (uint8_t)((x) >> 24)
#define MAKE_FRAME WORD(0xa9bf7bfd), WORD(0x910003fd) /* stp x29, x30, [sp, #-16]!; mov x29, sp */
#define LEAVE_FRAME WORD(0xa8c17bfd), RETURN          /* ldp x29, x30, [sp], #16 */
#define RETURN WORD(0xd65f03c0)
#define COUNT_DOWN WORD(0xf1000400), WORD(0x54ffffe1) /* 1: subs x0, x0, #1; b.ne 1b */
#define FIXED_COUNT_DOWN(n) WORD(0xd2a00000 | (n) << 5), COUNT_DOWN
#define PUSH WORD(0xf81f0ffe) /* str x30, [sp, #-16]! */
#define POP WORD(0xf84107fe)
#define CALL_SECOND_ARGUMENT WORD(0xd63f0020)
#define CALL_AHEAD(bytes) WORD(0x94000000 | (bytes) / 4)
#define ASM_LOOP "mov x1, #0x100000; 1: subs x1, x1, #1; b.ne 1b; ret"
#define FRAMED_LOOP PUSH, COUNT_DOWN, POP, RETURN
enum { MAKE_FRAME_SIZE = 8, PUSH_SIZE = 4 };

static inline uint64_t cycle_count(void)
{
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
}
#else
#define MAKE_FRAME 0x55, 0x48, 0x89, 0xe5 /* push rbp; mov rbp, rsp */
#define LEAVE_FRAME 0x5d, RETURN          /* pop rbp */
#define RETURN 0xc3
#define COUNT_DOWN 0x48, 0xff, 0xcf, 0x75, 0xfb /* 1: dec rdi; jnz 1b */
#define FIXED_COUNT_DOWN(n) 0xb9, 0, 0, (uint8_t)(n), (n) >> 8, 0xff, 0xc9, 0x75, 0xfc
#define PUSH 0x53 /* push rbx */
#define POP 0x5b
#define CALL_SECOND_ARGUMENT 0xff, 0xd6
#define CALL_AHEAD(bytes) 0xe8, (bytes)-5, 0, 0, 0
#define ASM_LOOP "mov $1000000, %ecx; 1: dec %ecx; jnz 1b; ret"
#define FRAMED_LOOP MAKE_FRAME, COUNT_DOWN, LEAVE_FRAME
enum { MAKE_FRAME_SIZE = 4, PUSH_SIZE = 1 };

static inline uint64_t cycle_count(void)
{
    return __builtin_ia32_rdtsc();
}
#endif

#define BARE_LOOP COUNT_DOWN, RETURN
#define FIXED_LOOP(n) FIXED_COUNT_DOWN(n), RETURN

static inline void *put_code(void *place, const unsigned char *code, size_t size)
{
    memcpy(place, code, size);
    __builtin___clear_cache((char *)place, (char *)place + size);
    return place;
}
