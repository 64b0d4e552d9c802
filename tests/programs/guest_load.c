/* guest_load KIND: keeps a guest busy in one way until it is killed, always under main and a function of
 * its own. Only ever run it inside a guest. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "machine_code.h"

#define LOAD __attribute__((noinline, noclone)) static void

static char buffer[1 << 16];
static volatile int running = 1;

static void check(int ok, const char *what)
{
    if (!ok) {
        perror(what);
        exit(1);
    }
}

LOAD make_calls(void)
{
    int zero = open("/dev/zero", O_RDONLY), ends[2];
    check(zero >= 0 && pipe(ends) == 0, "open");
    while (running) {
        check(read(zero, buffer, sizeof buffer) > 0, "read");
        check(write(ends[1], buffer, 4096) > 0 && read(ends[0], buffer, 4096) > 0, "pipe");
        close(open("/proc/self/stat", O_RDONLY));
    }
}

LOAD make_faults(void)
{
    enum { SIZE = 1 << 20 };
    while (running) {
        volatile char *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        check(pages != MAP_FAILED, "mmap");
        for (size_t i = 0; i < SIZE; i += 4096)
            pages[i] = 1;
        munmap((void *)pages, SIZE);
    }
}

/* Each sleep is a timer's interrupt, which lands in whatever else is running. */
LOAD make_interrupts(void)
{
    prctl(PR_SET_TIMERSLACK, 1);
    while (running)
        nanosleep(&(struct timespec){0, 300000}, NULL);
}

LOAD ask_time(void)
{
    struct timespec now;
    while (running)
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

LOAD run_bpf(void)
{
    enum { LENGTH = 2000 };
    static struct bpf_insn code[LENGTH];
    code[0] = (struct bpf_insn){.code = BPF_LDX | BPF_MEM | BPF_W, .src_reg = BPF_REG_1};
    for (int i = 1; i < LENGTH - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_X};
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
                           .insn_cnt = LENGTH,
                           .insns = (uintptr_t)code,
                           .license = (uintptr_t) "GPL",
                           .prog_name = "multiply"};
    long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    check(program >= 0, "bpf");
    while (running) {
        union bpf_attr run = {.test = {.prog_fd = (uint32_t)program,
                                       .data_in = (uintptr_t)buffer,
                                       .data_size_in = 64,
                                       .repeat = 1000}};
        syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run);
    }
}

/* With the hash function of a module, as soon as and whenever that is loaded. */
LOAD run_hash(const char *name)
{
    struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
    snprintf((char *)address.salg_name, sizeof address.salg_name, "%s", name);
    while (running) {
        int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
        int hash = bind(algorithm, (struct sockaddr *)&address, sizeof address) == 0
                       ? accept(algorithm, NULL, NULL)
                       : -1;
        if (hash < 0)
            usleep(20000);
        while (running && write(hash, buffer, sizeof buffer) > 0) {
        }
        close(hash);
        close(algorithm);
    }
}

/* The code is first listed under a name that a later line replaces. */
LOAD run_generated(void)
{
    static const unsigned char code[] = {MAKE_FRAME, FIXED_COUNT_DOWN(16), LEAVE_FRAME};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    check(page != MAP_FAILED && map, path);
    put_code(page, code, sizeof code);
    fprintf(map, "%p %zx replaced\n%p %zx generated loop\n", page, sizeof code, page, sizeof code);
    fclose(map);
    while (running)
        ((void (*)(void))page)();
}

__attribute__((noinline)) static void *spin_in_thread(void *unused)
{
    prctl(PR_SET_NAME, "odd\x1b[1m;name");
    while (running) {
    }
    return unused;
}

LOAD serve(int in, int out)
{
    prctl(PR_SET_NAME, "ping");
    while (write(out, buffer, 1) == 1 && read(in, buffer, 1) == 1) {
    }
}

LOAD answer(int in, int out)
{
    prctl(PR_SET_NAME, "pong");
    while (read(in, buffer, 1) == 1 && write(out, buffer, 1) == 1) {
    }
}

/* Two processes on one CPU, each of which waits for the other. */
static void make_switches(void)
{
    int there[2], back[2];
    unsigned long first_cpu = 1;
    if (pipe(there) != 0 || pipe(back) != 0 ||
        syscall(SYS_sched_setaffinity, 0, sizeof first_cpu, &first_cpu) != 0)
        return;
    if (fork() == 0)
        answer(there[0], back[1]);
    else
        serve(back[0], there[1]);
}

int main(int argc, char **argv)
{
    const char *kind = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (strcmp(kind, "calls") == 0)
        make_calls();
    else if (strcmp(kind, "faults") == 0)
        make_faults();
    else if (strcmp(kind, "interrupts") == 0)
        make_interrupts();
    else if (strcmp(kind, "switches") == 0)
        make_switches();
    else if (strcmp(kind, "time") == 0)
        ask_time();
    else if (strcmp(kind, "bpf") == 0)
        run_bpf();
    else if (strcmp(kind, "hash") == 0 && argc > 2)
        run_hash(argv[2]);
    else if (strcmp(kind, "generated") == 0)
        run_generated();
    else if (strcmp(kind, "thread") == 0 && pthread_create(&thread, NULL, spin_in_thread, NULL) == 0)
        pthread_join(thread, NULL);
    fprintf(stderr, "guest_load: no such load: %s\n", kind);
    return 2;
}
