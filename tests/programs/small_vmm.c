/* small_vmm KERNEL INITRD ARGUMENTS: boots Linux under KVM with no devices, and prints what the guest writes
 * to its serial port. The guest finds no local APIC. RAM is two slots whose mappings are in the opposite
 * order. small_vmm loop: runs a guest of a few instructions, which counts and then writes to a port. Without
 * arguments it makes two machines that never run. Only ever run it inside the lab.
 *
 * It ends on anything that it does not expect, even EINTR. HABITS may hold these words, for other VMMs' ways:
 *   crosvm            a descriptor of the machine for each part, and RAM in a memfd
 *   firecracker       a second descriptor and mapping of the vCPU
 *   cloud-hypervisor  a vCPU whose id is not its number, for the loop, and RAM in a memfd
 *   qemu              a handler for SIGUSR1
 *   syncs             has KVM copy its registers out, and ends if that is not as it asked
 *   sev               has /dev/sev open, as for an encrypted guest
 * Like those, a VMM with any habit runs its vCPU on a thread of its own, and goes on after EINTR. */
#include <asm/bootparam.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HALF = 96 << 20, PARAMETERS = 0x10000, ARGUMENTS = 0x20000, KERNEL = 1 << 20, INITRD = 88 << 20 };
enum {
    SECTOR = 512,
    CPUID_ENTRIES = 128,
    CLOCK_PORT = 0x71,
    SERIAL_PORT = 0x3f8,
    E820_RAM = 1,
    ANY_LOADER = 0xff
};

static int kvm, vcpu;

#define MUST(call) must(call, #call)

static int must(long result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return (int)result;
}

static bool has(const char *habit)
{
    const char *habits = getenv("HABITS");
    return habits && strstr(habits, habit);
}

/* Returns the low half. */
static uint8_t *add_ram(int vm)
{
    int file = has("crosvm") || has("cloud-hypervisor") ? MUST(memfd_create("ram", 0)) : -1;
    if (file >= 0)
        MUST(ftruncate(file, 2 * HALF));
    uint8_t *ram = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE,
                        file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, file, 0);
    for (uint32_t slot = 0; slot < 2; slot++) {
        struct kvm_userspace_memory_region region = {slot, 0, slot * HALF, HALF,
                                                     (uintptr_t)(ram + (1 - slot) * HALF)};
        MUST(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region));
    }
    return ram + HALF;
}

/* By the kernel's 32-bit boot protocol. */
static void load_linux(uint8_t *ram, char **argv)
{
    struct boot_params *parameters = (struct boot_params *)(ram + PARAMETERS);
    struct setup_header *header = &parameters->hdr;
    int kernel = MUST(open(argv[1], O_RDONLY)), initrd = MUST(open(argv[2], O_RDONLY));
    MUST(pread(kernel, header, sizeof *header, (uint8_t *)header - (uint8_t *)parameters));
    MUST(pread(kernel, ram + KERNEL, INITRD - KERNEL, (header->setup_sects + 1) * SECTOR));
    header->ramdisk_size = (uint32_t)MUST(read(initrd, ram + INITRD, HALF - INITRD));
    header->ramdisk_image = INITRD;
    header->type_of_loader = ANY_LOADER;
    header->cmd_line_ptr = ARGUMENTS;
    snprintf((char *)ram + ARGUMENTS, header->cmdline_size, "%s", argv[3]);
    parameters->e820_table[0] = (struct boot_e820_entry){0, 0x9f000, E820_RAM};
    parameters->e820_table[1] = (struct boot_e820_entry){KERNEL, 2 * HALF - KERNEL, E820_RAM};
    parameters->e820_entries = 2;
}

static void load_loop(uint8_t *ram)
{
    /* Bochs holds the host's interrupts back while a guest's are off.
     * sti; start: mov ecx, 1 << 16; again: dec ecx; jnz again; out 0x80, al; jmp start */
    static const uint8_t code[] = {0xfb, 0xb9, 0, 0, 1, 0, 0x49, 0x75, 0xfd, 0xe6, 0x80, 0xeb, 0xf4};
    memcpy(ram + KERNEL, code, sizeof code);
}

static void set_up_cpu(void)
{
    struct kvm_cpuid2 *cpuid = calloc(1, sizeof *cpuid + CPUID_ENTRIES * sizeof cpuid->entries[0]);
    cpuid->nent = CPUID_ENTRIES;
    MUST(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid));
    for (uint32_t i = 0; i < cpuid->nent; i++)
        cpuid->entries[i].ecx |= cpuid->entries[i].function == 1 ? 1u << 31 : 0; /* "a hypervisor runs" */
    MUST(ioctl(vcpu, KVM_SET_CPUID2, cpuid));
    free(cpuid);

    struct kvm_sregs system;
    MUST(ioctl(vcpu, KVM_GET_SREGS, &system));
    struct kvm_segment flat = {
        .limit = ~0u, .selector = 0x18, .type = 3, .present = 1, .db = 1, .s = 1, .g = 1};
    system.cs = system.ds = system.es = system.fs = system.gs = system.ss = flat;
    system.cs.selector = 0x10;
    system.cs.type = 11;
    system.cr0 |= 1;
    MUST(ioctl(vcpu, KVM_SET_SREGS, &system));
    MUST(ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rip = KERNEL, .rsi = PARAMETERS, .rflags = 2}));
    MUST(ioctl(vcpu, KVM_SET_MP_STATE, &(struct kvm_mp_state){KVM_MP_STATE_RUNNABLE}));
}

static struct kvm_run *map_run(int fd)
{
    return mmap(NULL, (size_t)MUST(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0)), PROT_READ | PROT_WRITE, MAP_SHARED,
                fd, 0);
}

static void *run_cpu(void *nothing)
{
    (void)nothing;
    struct kvm_run *run = map_run(vcpu);
    run->kvm_valid_regs = has("syncs") ? KVM_SYNC_X86_REGS : 0;
    for (;;) {
        int result = ioctl(vcpu, KVM_RUN, 0);
        if (has("syncs") && run->kvm_valid_regs != KVM_SYNC_X86_REGS)
            errx(1, "another program has changed kvm_valid_regs");
        if (result < 0 && errno == EINTR && getenv("HABITS"))
            continue;
        if (result < 0)
            err(1, "KVM_RUN");
        if (run->exit_reason != KVM_EXIT_IO && run->exit_reason != KVM_EXIT_MMIO)
            errx(1, "exit %u", run->exit_reason);
        if (run->exit_reason == KVM_EXIT_IO && run->io.direction == KVM_EXIT_IO_IN)
            memset((char *)run + run->io.data_offset, run->io.port == CLOCK_PORT ? 0 : 0xff,
                   (size_t)run->io.size * run->io.count);
        else if (run->exit_reason == KVM_EXIT_IO && run->io.port == SERIAL_PORT)
            MUST(write(STDOUT_FILENO, (char *)run + run->io.data_offset, 1));
    }
}

static void take_signal(int number)
{
    (void)number;
}

int main(int argc, char **argv)
{
    kvm = MUST(open("/dev/kvm", O_RDWR));
    int vm = MUST(ioctl(kvm, KVM_CREATE_VM, 0));
    MUST(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
    MUST(ioctl(vm, KVM_CREATE_PIT2, &(struct kvm_pit_config){.flags = KVM_PIT_SPEAKER_DUMMY}));
    vcpu = MUST(ioctl(vm, KVM_CREATE_VCPU, has("cloud-hypervisor") && argc == 2 ? 8 : 0));
    if (argc < 2) {
        MUST(ioctl(MUST(ioctl(kvm, KVM_CREATE_VM, 0)), KVM_CREATE_VCPU, 0));
        dprintf(STDOUT_FILENO, "ready\n");
        return pause();
    }
    for (int part = 0; has("crosvm") && part < 3; part++)
        MUST(dup(vm));
    if (has("firecracker"))
        map_run(MUST(dup(vcpu)));
    if (has("qemu"))
        signal(SIGUSR1, take_signal);
    if (has("sev"))
        MUST(open("/dev/sev", O_RDWR | O_CREAT, 0600));
    if (argc < 4)
        load_loop(add_ram(vm));
    else
        load_linux(add_ram(vm), argv);
    set_up_cpu();
    pthread_t thread;
    if (getenv("HABITS") && pthread_create(&thread, NULL, run_cpu, NULL) == 0)
        pthread_join(thread, NULL);
    run_cpu(NULL);
}
