/* arch.h: the main table of operations for a CPU, with one entry for each of its ABIs. All else that is
 * specific to a CPU lies in folders with its name, such as x86. No other folder includes from those, which
 * scripts/check-containment checks.
 *
 * To add a CPU, so that its programs are unwound and named on any host:
 * 1. base/registers.h: a value of enum vp_abi, and room for its registers.
 * 2. unwind/CPU: a vp_arch, listed in arch.c.
 * 3. perfabi/CPU: a vp_perf_cpu (perfabi/cpu.h); and process/CPU: its system calls (process/calls.h).
 * 4. runtime/RUNTIME/CPU: the table that each runtime's cpu.h or frames.h declares.
 * For its guests, on any host:
 * 5. guest/CPU: a vp_paging_format (guest/space.h) for each value that it adds to enum vp_paging, listed in
 *    guest/space.c.
 * 6. guest/linux/CPU: a vp_linux_cpu, listed in guest/linux/cpu.h. Its spellings of the kernel's members go
 *    in guest/linux/layout.h.
 * 7. source/qemu/CPU: a vp_qemu_cpu_ops (source/qemu/cpu.h), listed in qemu.c.
 * To run on it, add it to `host_cpus` in src/meson.build, which then builds these in place of x86's:
 * 8. base/CPU: vp_host_cpu (base/cpu.h).
 * 9. perfabi/CPU: its hypervisor's signature (perfabi/platform.h).
 * 10. source/kvm/CPU: the functions of source/kvm/cpu.h, and those that source/kvm/bpf/programs.h asks for.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "unwind/code.h"
#include "unwind/rule.h"

enum { VP_CALL_BYTES = 8, VP_RETURN_BYTES = 4, VP_HALT_BYTES = 8 };
enum { VP_ENTRY_BYTES = 128, VP_THREAD_END_BYTES = 12, VP_ADDRESS_WIDTHS = 6 };

enum vp_call { VP_CALL_NONE, VP_CALL_INDIRECT, VP_CALL_DIRECT };

enum vp_go_frame {
    VP_GO_ORDINARY,
    VP_GO_SWITCHES_STACKS,
    VP_GO_INJECTED, /* the runtime has made interrupted code call it */
};

struct vp_arch {
    const char *name; /* as uname gives it */
    struct {
        const char *program, *package; /* on a machine with another CPU */
        const char *machine, *usual_syntax, *intel_syntax;
        bool (*is_branch)(const char *text); /* does that instruction end in its target? */
    } objdump;
    const char *interrupt_entry; /* how the names of Linux's entry stubs start */
    uint16_t elf_machine;
    unsigned word, alignment; /* in bytes: of an address, and of an instruction */
    unsigned call_alignment;  /* that the stack pointer is sure to have at a call */
    /* DWARF numbers. A call leaves the return address in `link`, which is `pc` if a call pushes it. */
    unsigned sp, fp, pc, link;
    unsigned first_argument; /* of a system call */
    uint64_t preserved;      /* the registers that a callee saves */
    /* If return addresses may be signed: how many bits a kernel may give an address, the usual first. */
    uint8_t address_widths[VP_ADDRESS_WIDTHS];
    /* Do these bytes, which end at a supposed return address, end in a call? A direct call's target is
     * that address plus *displacement. */
    enum vp_call (*call_before)(const uint8_t code[VP_CALL_BYTES], int64_t *displacement);
    /* Do these first bytes of a function save the frame pointer and set it? */
    bool (*makes_frame)(const uint8_t *code, size_t count);
    bool (*is_return)(const uint8_t code[VP_RETURN_BYTES]);
    /* These two know the roots of stacks by their code, for files whose unwind tables cannot be read.
     * The size of a program's or a dynamic loader's entry code, if these bytes start with that; else 0. */
    size_t (*entry_code_size)(const uint8_t *code, size_t count);
    /* Are these bytes, at a return address, those with which clone ends a thread? */
    bool (*ends_thread)(const uint8_t code[VP_THREAD_END_BYTES]);
    /* Does a CPU wait for an interrupt, if its pc is in the middle of these bytes? */
    bool (*follows_halt)(const uint8_t around_pc[VP_HALT_BYTES]);
    /* The size of the stub at offset `at` of a PLT section; never 0. */
    uint32_t (*plt_stub_size)(const uint8_t *section, size_t size, size_t at);
    /* The slot that the stub at `address` jumps through; or 0. `got` is the file's global offset table, or 0.
     */
    uint64_t (*plt_slot)(const uint8_t *code, size_t size, uint64_t address, uint64_t got);
    /* The rule for a Go function that has taken `size` bytes of stack so far. False if there is none. */
    bool (*go_rule)(const struct vp_arch *arch, enum vp_go_frame kind, int32_t size,
                    struct vp_made_rule *out);
    /* Adds one instruction to the effects. What a callee does is left out. */
    struct vp_executed (*execute)(struct vp_code *code, uint64_t address, struct vp_effects *effects);
    /* May be NULL. Fills in a rule that is all zero, if the pc is where a signal's handler returns to or,
     * unless `is_call`, within that code. */
    bool (*signal_rule)(struct vp_code *code, uint64_t pc, bool is_call, struct vp_rule *out);
};

static inline bool vp_has_link_register(const struct vp_arch *arch)
{
    return arch->link != arch->pc;
}

/* The address without its signature, if the kernel has the CPU's nth width. False past the last width. */
static inline bool vp_nth_bare_address(const struct vp_arch *arch, size_t n, uint64_t address, uint64_t *out)
{
    if (n >= VP_ADDRESS_WIDTHS || !arch->address_widths[n])
        return false;
    *out = address & ((UINT64_C(1) << arch->address_widths[n]) - 1);
    return true;
}

extern const struct vp_arch *const vp_arches[VP_ABI_COUNT];

/* NULL for VP_ABI_NONE and for unknown numbers. */
static inline const struct vp_arch *vp_arch_of(uint32_t abi)
{
    return abi < VP_ABI_COUNT ? vp_arches[abi] : NULL;
}

/* By an ELF file's machine and the bytes in its addresses; VP_ABI_NONE if there is no table for that. */
enum vp_abi vp_abi_of_elf(unsigned machine, unsigned word);
