/* scenes [NAME...]: runs those scenes, or all, each in a process of that name and until it is killed. It uses
 * no library, so that a saved snapshot of it holds nothing but our own few kilobytes of code. Build it with
 * -static -nostdlib. */
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "machine_code.h"

#ifndef PAGE
#define PAGE 4096
#endif
#define KEEP __attribute__((noipa)) static
enum { DEPTH = 2000, CODE = 0x10000000, REMAP_TO_FIXED = 3 };
static volatile unsigned long sink;

#ifdef __aarch64__
#define START ".cfi_undefined x30\nmov x0, sp\nbl begin\nbrk #0\n"
#define CODE_SIZE "14"
static inline __attribute__((always_inline)) long call(long number, long a, long b, long c, long d, long e)
{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
#else
#define START ".cfi_undefined rip\nmov %rsp, %rdi\ncall begin\nhlt\n"
#define CODE_SIZE "8"
static inline __attribute__((always_inline)) long call(long number, long a, long b, long c, long d, long e)
{
    register long fourth __asm__("r10") = d, fifth __asm__("r8") = e, sixth __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
}
#endif

static inline __attribute__((always_inline)) char *map(long address, long protection)
{
    return (char *)call(SYS_mmap, address, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

KEEP void spin(void)
{
    while (sink != 1)
        sink += 2;
}

KEEP void middle(void)
{
    spin();
    sink++;
}

KEEP void calls(void)
{
    middle();
    sink++;
}

KEEP void descend(int depth) // NOLINT(misc-no-recursion)
{
    volatile char pad[32];
    pad[0] = 0;
    depth > 1 ? descend(depth - 1) : spin();
    sink += pad[0];
}

KEEP void deep(void)
{
    descend(DEPTH);
    sink++;
}

KEEP void large_frame(void)
{
    volatile char untouched[1 << 20];
    untouched[0] = 0;
    spin();
    sink += untouched[0];
}

KEEP void in_kernel(void)
{
    long zero = call(SYS_openat, AT_FDCWD, (long)"/dev/zero", O_RDONLY, 0, 0);
    volatile char *page = map(0, PROT_READ | PROT_WRITE);
    while (sink != 1) {
        page[0] = 1;
        call(SYS_read, zero, (long)page, PAGE, 0, 0);
        call(SYS_madvise, (long)page, PAGE, MADV_DONTNEED, 0, 0);
    }
}

KEEP void system_calls(void)
{
    while (sink != 1)
        call(SYS_getppid, 0, 0, 0, 0, 0);
}

/* Only the parent has a perf map, and only the child runs the code. */
KEEP void inherited(void)
{
    static const volatile unsigned char code[] = {MAKE_FRAME, CALL_SECOND_ARGUMENT, LEAVE_FRAME};
    static const char line[] = "10000000 " CODE_SIZE " generated\n";
    static char path[32] = "/tmp/perf-";
    volatile char *place = map(CODE, PROT_READ | PROT_WRITE | PROT_EXEC);
    for (unsigned i = 0; i < sizeof code; i++)
        place[i] = (char)code[i];
    volatile char *end = path + sizeof "/tmp/perf-" - 1;
    for (long pid = call(SYS_getpid, 0, 0, 0, 0, 0), unit = 10000000; unit > 0; unit /= 10)
        if (pid >= unit)
            *end++ = (char)('0' + pid / unit % 10);
    for (const char *suffix = ".map"; *suffix;)
        *end++ = *suffix++;
    call(SYS_write, call(SYS_openat, AT_FDCWD, (long)path, O_WRONLY | O_CREAT | O_TRUNC, 0644, 0), (long)line,
         sizeof line - 1, 0, 0);
    call(SYS_nanosleep, (long)(const long[]){0, 50000000}, 0, 0, 0, 0); /* file times are coarse */
    if (call(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0)
        call(SYS_ppoll, 0, 0, 0, 0, 0);
    call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    ((void (*)(long, void (*)(void)))CODE)(0, spin);
    sink++;
}

/* Replaces all of its code by an anonymous copy, as a program does to have it on huge pages. */
KEEP void copied_text(void)
{
    const volatile char *text = (char *)((long)copied_text & -PAGE);
    char *copy = map(0, PROT_READ | PROT_WRITE);
    for (unsigned i = 0; i < PAGE; i++)
        copy[i] = text[i];
    call(SYS_mprotect, (long)copy, PAGE, PROT_READ | PROT_EXEC, 0, 0);
    call(SYS_mremap, (long)copy, PAGE, PAGE, REMAP_TO_FIXED, (long)text);
    spin();
    sink++;
}

static bool is_among(const char *name, char **words)
{
    bool found = !*words;
    for (; *words && !found; words++)
        for (int i = 0; !found && name[i] == (*words)[i]; i++)
            found = !name[i];
    return found;
}

__attribute__((used)) KEEP void begin(char **stack)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {{"calls", calls},
                  {"deep", deep},
                  {"large_frame", large_frame},
                  {"in_kernel", in_kernel},
                  {"system_calls", system_calls},
                  {"inherited", inherited},
                  {"copied_text", copied_text}};
    for (unsigned i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (is_among(scenes[i].name, stack + 2) && call(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
            call(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
            call(SYS_prctl, PR_SET_NAME, (long)scenes[i].name, 0, 0, 0);
            scenes[i].run();
        }
    }
    call(SYS_ppoll, 0, 0, 0, 0, 0);
    call(SYS_exit, 0, 0, 0, 0, 0);
}

__asm__(".text\n.globl _start\n.type _start, @function\n_start:\n.cfi_startproc\n" START
        ".cfi_endproc\n.size _start, . - _start");
