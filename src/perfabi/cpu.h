/* cpu.h: how Linux hands out a thread's registers on each CPU. See unwind/arch.h for how to add one. */
#pragma once

#include <stddef.h>

#include "base/registers.h"

enum { VP_PERF_REGISTERS = 64 };

struct vp_perf_cpu {
    /* Is this its machine, as uname gives that? Without a name, the mask that perf asked for has to tell. */
    bool (*recognises)(const char *machine, uint64_t mask);
    /* The registers to ask for on this machine. */
    uint64_t (*mask)(void);
    /* `values` are by the mask's bits. The ABI is left as none if they are too few to unwind with. */
    void (*from_sample)(const uint64_t values[VP_PERF_REGISTERS], uint64_t mask, bool wide,
                        struct vp_registers *out);
    uint64_t link_mask; /* the link register's bit, by its DWARF number too; 0 if there is none */
    /* With that: takes the signature off a return address near `pc` in the kernel. 0 if it is none. */
    uint64_t (*kernel_return)(uint64_t address, uint64_t pc);
    /* As vp_parse_saved_registers. */
    bool (*from_saved)(const uint8_t *bytes, size_t length, struct vp_registers *out);
};

extern const struct vp_perf_cpu vp_perf_x86, vp_perf_arm64;
