/* port_io [COUNT [PORT]]: writes to an unused port, which leaves a virtual machine each time, that often or
 * until it is killed. Only ever run it inside a guest. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/io.h>

enum { POST_PORT = 0x80 };

__attribute__((noinline, noclone)) static void write_port(unsigned short port)
{
    outb(0, port);
}

int main(int argc, char **argv)
{
    unsigned short port = argc > 2 ? (unsigned short)strtoul(argv[2], NULL, 0) : POST_PORT;
    if (ioperm(port, 1, 1) != 0) {
        perror("ioperm");
        return 1;
    }
    for (long long left = argc > 1 ? strtoll(argv[1], NULL, 10) : -1; left != 0; left--)
        write_port(port);
    return 0;
}
