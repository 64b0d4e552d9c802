/* no_tables SCENE SECONDS [copied]: runs x86-64 assembly that has no unwind tables, from the file
 * or from a copy in anonymous memory. Its frames are full of stale return addresses, each of which leads to
 * the root. The true stack is always main, play and then the scene's own functions. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define FUNCTION(name, code)                                                                                 \
    ".globl " #name "\n.type " #name ", @function\n" #name ":\n.L" #name ":\n" code ".size " #name           \
    ", . - " #name "\n"
#define SPIN "mov $20000, %ecx\n 9: imul %rcx, %rdx\n dec %ecx\n jnz 9b\n"

// clang-format off
__asm__(".text\n first_byte:\n"
    /* Three frames, none of which touches rbp. */
    FUNCTION(nested, "push %rbx\n sub $200, %rsp\n call .Lnested_middle\n add $200, %rsp\n pop %rbx\n ret\n")
    FUNCTION(nested_middle, "call .Lnested_inner\n ret\n")
    FUNCTION(nested_inner, "lea -136(%rsp), %rsp\n" SPIN "lea 136(%rsp), %rsp\n ret\n")
    /* The old stack pointer is kept in the frame, as in OpenSSL and FFmpeg. */
    FUNCTION(aligned, "mov %rsp, %rax\n push %rbp\n push %rbx\n sub $300, %rsp\n and $-128, %rsp\n"
             "mov %rax, 72(%rsp)\n xor %eax, %eax\n xor %ebp, %ebp\n" SPIN
             "mov 72(%rsp), %rsi\n mov -8(%rsi), %rbp\n mov -16(%rsi), %rbx\n lea (%rsi), %rsp\n ret\n")
    /* A loop makes the frame, and rbx leads back, as in OpenBLAS. */
    FUNCTION(variable, "push %rbx\n mov %rsp, %rbx\n mov $9, %eax\n 1: sub $32, %rsp\n" SPIN "dec %eax\n jnz 1b\n"
             "mov %rbx, %rsp\n pop %rbx\n ret\n")
    /* No branch leads to the return, as in an interpreter's threaded code. */
    FUNCTION(threaded, "push %rbx\n sub $176, %rsp\n lea 1f(%rip), %rax\n lea 2f(%rip), %rbx\n jmp *%rax\n"
             "1:\n" SPIN "jmp *%rbx\n 2: add $176, %rsp\n pop %rbx\n ret\n")
    /* A subroutine takes its return address off the stack, as in PCRE2. */
    FUNCTION(popped, "sub $168, %rsp\n call .Lpopped_helper\n add $168, %rsp\n ret\n")
    FUNCTION(popped_helper, "pop 16(%rsp)\n" SPIN "push 16(%rsp)\n ret\n")
    /* Only a count tells how much it has pushed, so there is no answer. */
    FUNCTION(hopeless, "mov $30, %eax\n 1: sub $8, %rsp\n dec %eax\n jnz 1b\n" SPIN
             "mov $30, %eax\n 2: add $8, %rsp\n dec %eax\n jnz 2b\n ret\n")
    /* The same, with the time spent in the loop that pushes. */
    FUNCTION(growing, "mov $30, %eax\n 3: sub $16, %rsp\n" SPIN "dec %eax\n jnz 3b\n"
             "mov $30, %eax\n 4: add $16, %rsp\n dec %eax\n jnz 4b\n ret\n")
    /* The time is spent in a callee of a loop that pushes, or of one that pops. */
    FUNCTION(pushing, "mov $30, %eax\n 3: sub $16, %rsp\n call .Lspinner\n dec %eax\n jnz 3b\n"
             "add $480, %rsp\n ret\n")
    FUNCTION(popping, "mov $30, %eax\n sub $480, %rsp\n 3: lea .Lspinner(%rip), %rcx\n call *%rcx\n"
             "add $16, %rsp\n dec %eax\n jnz 3b\n ret\n")
    FUNCTION(spinner, SPIN "ret\n")
    /* The time is spent in a loop that pushes and also calls. */
    FUNCTION(calling, "mov $30, %eax\n 3: sub $16, %rsp\n" SPIN "call .Lidler\n dec %eax\n jnz 3b\n"
             "add $480, %rsp\n ret\n")
    /* Only some rounds push; and a loop that pushes may be passed by. */
    FUNCTION(uneven, "mov $60, %eax\n 3: test $1, %al\n jz 4f\n sub $16, %rsp\n 4:\n" SPIN "dec %eax\n jnz 3b\n"
             "add $480, %rsp\n ret\n")
    FUNCTION(optional, "mov $9, %eax\n mov %eax, %esi\n test %eax, %eax\n jz 4f\n"
             "3: sub $16, %rsp\n dec %eax\n jnz 3b\n 4:\n" SPIN "shl $4, %esi\n add %rsi, %rsp\n ret\n")
    FUNCTION(idler, "ret\n")
    "last_byte:\n");
// clang-format on

typedef void scene(void);
scene nested, aligned, variable, threaded, popped, hopeless, growing, pushing, popping, calling, uneven,
    optional;
extern const char first_byte[], last_byte[];

static void decoy(int depth);
static void (*volatile again)(int) = decoy;

static void decoy(int depth)
{
    if (depth > 0)
        again(depth - 1);
    __asm__ volatile("");
}

__attribute__((noipa)) static void play(scene *code)
{
    again(64);
    code();
    __asm__ volatile("");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        scene *code;
    } scenes[] = {{"nested", nested},     {"aligned", aligned}, {"variable", variable},
                  {"threaded", threaded}, {"popped", popped},   {"hopeless", hopeless},
                  {"growing", growing},   {"pushing", pushing}, {"popping", popping},
                  {"calling", calling},   {"uneven", uneven},   {"optional", optional}};
    size_t chosen = 0, size = (uintptr_t)last_byte - (uintptr_t)first_byte;
    while (chosen + 1 < sizeof scenes / sizeof *scenes && strcmp(scenes[chosen].name, argv[1]) != 0)
        chosen++;
    scene *code = scenes[chosen].code;
    if (argc > 3) {
        char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        code = (scene *)((char *)memcpy(copy, first_byte, size) + ((const char *)code - first_byte));
    }
    while ((double)clock() < strtod(argv[2], NULL) * CLOCKS_PER_SEC)
        for (int i = 0; i < 100; i++)
            play(code);
    return 0;
}
