/* remap late: maps its own code again without the right to run it, and adds that right afterwards.
 * remap other: puts other code, which is in no file, in the place of its own. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "machine_code.h"
#include "work_clock.h"

extern const char __executable_start[]; // NOLINT(bugprone-reserved-identifier)
void count_down(void);
__asm__(".text; .balign 4096; .type count_down, @function; count_down:" ASM_LOOP
        "; .size count_down, . - count_down; .balign 4096");

int main(int argc, char **argv)
{
    static const unsigned char other[] = {FIXED_LOOP(16)};
    void *code;
    if (argc > 1 && strcmp(argv[1], "late") == 0) {
        code = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(argv[0], O_RDONLY),
                    (const char *)count_down - __executable_start);
    } else {
        code = mmap((void *)count_down, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                    -1, 0);
        put_code(code, other, sizeof other);
    }
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    while (work_clock() < CLOCKS_PER_SEC / 3)
        ((void (*)(void))code)();
    return 0;
}
