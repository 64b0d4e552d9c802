/* A guest that is no operating system: QEMU's -kernel starts it in protected mode without paging, and it
 * spends 60%, 30% and 10% of its time in three functions. Build it with -m32 -ffreestanding -nostdlib. */
#include <stdint.h>

__asm__(".section .init, \"ax\"\n"
        ".long 0x1badb002, 0, -0x1badb002\n"
        ".text\n"
        ".globl _start\n"
        ".type _start, @function\n"
        "_start:\n"
        "    .cfi_startproc\n"
        "    .cfi_undefined eip\n"
        "    mov $stack + 16384, %esp\n"
        "    call kernel_main\n"
        "    hlt\n"
        "    .cfi_endproc\n"
        ".size _start, . - _start\n"
        ".lcomm stack, 16384\n");

static volatile uint32_t sink;

#define WORKER(name, seed)                                                                                   \
    __attribute__((noinline, aligned(64))) static void name(unsigned count)                                  \
    {                                                                                                        \
        volatile uint32_t frame[4] = {seed};                                                                 \
        uint32_t value = frame[0];                                                                           \
        for (unsigned i = 0; i < count; i++)                                                                 \
            value = (value * value + 12345) * value;                                                         \
        sink = value;                                                                                        \
    }                                                                                                        \
    __attribute__((noinline)) static void call_##name(unsigned count)                                        \
    {                                                                                                        \
        name(count);                                                                                         \
        sink++;                                                                                              \
    }

WORKER(sixty, 60)
WORKER(thirty, 30)
WORKER(ten, 10)

void kernel_main(void);

void kernel_main(void)
{
    __asm__ volatile("outb %0, %1" : : "a"((uint8_t)'!'), "d"((uint16_t)0x3f8)); /* to the console */
    for (uint32_t jitter = 1;; jitter = jitter * 1103515245 + 12345) {
        unsigned unit = 40000 + (jitter >> 16);
        call_sixty(6 * unit);
        call_thirty(3 * unit);
        call_ten(unit);
    }
}
