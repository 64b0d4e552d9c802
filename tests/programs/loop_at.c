/* loop_at ADDRESS: runs a loop of generated code at that address for a moment. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "machine_code.h"

int main(int argc, char **argv)
{
    static const unsigned char code[] = {FIXED_LOOP(0x1000)};
    uintptr_t address = argc > 1 ? strtoull(argv[1], NULL, 16) : 0, offset = address % 4096;
    char *page = mmap((void *)(address - offset), 8192, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (page == MAP_FAILED)
        return 1;
    ((void (*)(void))put_code(page + offset, code, sizeof code))();
    return 0;
}
