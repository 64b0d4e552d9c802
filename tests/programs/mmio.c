/* mmio [COUNT]: reads an empty slot for a virtio device on QEMU's arm64 board, which leaves a virtual machine
 * each time, that often or until it is killed. Only ever run it inside a guest. */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SLOT = 0x0a000000 };

__attribute__((noinline, noclone)) static uint32_t read_device(const volatile uint32_t *device)
{
    return *device;
}

int main(int argc, char **argv)
{
    void *device = mmap(NULL, 4, PROT_READ, MAP_SHARED, open("/dev/mem", O_RDONLY | O_SYNC), SLOT);
    if (device == MAP_FAILED)
        err(1, "/dev/mem");
    for (long long left = argc > 1 ? strtoll(argv[1], NULL, 10) : -1; left != 0; left--)
        read_device(device);
    return 0;
}
