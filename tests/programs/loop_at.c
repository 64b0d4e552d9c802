/* loop_at ADDRESS: runs a loop of generated code at that address for a moment. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
    /* mov $0x10000000,%ecx; 1: dec %ecx; jnz 1b; ret */
    static const unsigned char code[] = {0xb9, 0, 0, 0, 0x10, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    uintptr_t address = argc > 1 ? strtoull(argv[1], NULL, 16) : 0, offset = address % 4096;
    char *page = mmap((void *)(address - offset), 8192, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (page == MAP_FAILED)
        return 1;
    ((void (*)(void))memcpy(page + offset, code, sizeof code))();
    return 0;
}
