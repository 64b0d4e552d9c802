#include <sys/utsname.h>

#include "base/cursor.h"
#include "perfabi/cpu.h"
#include "unwind/x86/registers.h"

/* Perf's bits 0 to 8 and, on a 64-bit kernel, 16 to 23. */
static const uint8_t x86_64_numbers[] = {VP_RAX, VP_RBX, VP_RCX, VP_RDX, VP_RSI, VP_RDI,
                                         VP_RBP, VP_RSP, VP_RIP, VP_R8,  VP_R9,  VP_R10,
                                         VP_R11, VP_R12, VP_R13, VP_R14, VP_R15};
static const uint8_t i386_numbers[] = {VP_EAX, VP_EBX, VP_ECX, VP_EDX, VP_ESI,
                                       VP_EDI, VP_EBP, VP_ESP, VP_EIP};

#define UNSAVED_IN_NMI UINT64_C(0xf00002) /* by perf's bits: bx, and r12 to r15 */

/* A 32-bit virtprof may run on either kind of kernel. */
static bool kernel_is_64_bit(void)
{
    static int answer = -1;
    struct utsname system;
    if (answer < 0)
        answer = sizeof(void *) == 8 || (uname(&system) == 0 && strcmp(system.machine, "x86_64") == 0);
    return answer;
}

static bool recognises(const char *machine, uint64_t mask)
{
    enum { PERFS_OWN = 0xff0fff, PERFS_OWN_NARROW = 0xffff };
    return machine ? strstr(machine, "86") != NULL : mask == PERFS_OWN || mask == PERFS_OWN_NARROW;
}

static uint64_t wanted_mask(void)
{
    return kernel_is_64_bit() ? 0xff01ff : 0x1ff;
}

static void from_sample(const uint64_t values[VP_PERF_REGISTERS], uint64_t mask, bool wide,
                        struct vp_registers *out)
{
    enum { FIRST_EXTRA_BIT = 16, SP_AND_IP = 0x180 };
    uint64_t asked_unsaved = 0, all_ones = 0;
    for (uint64_t left = mask; left; left &= left - 1) {
        unsigned bit = (unsigned)__builtin_ctzll(left);
        uint64_t value = values[bit];
        asked_unsaved += UNSAVED_IN_NMI >> bit & 1;
        all_ones += (UNSAVED_IN_NMI >> bit & 1) && value == UINT64_MAX;
        size_t index = bit < sizeof i386_numbers ? bit
                       : bit < FIRST_EXTRA_BIT   ? SIZE_MAX
                                                 : bit - FIRST_EXTRA_BIT + sizeof i386_numbers;
        if (wide && index < sizeof x86_64_numbers)
            vp_register_set(out, x86_64_numbers[index], value);
        else if (!wide && index < sizeof i386_numbers)
            vp_register_set(out, i386_numbers[index], (uint32_t)value);
    }
    /* In an NMI the kernel does not trust these to have been saved, and gives -1 for each. */
    const uint64_t unsaved =
        wide ? 1 << VP_RBX | 1 << VP_R12 | 1 << VP_R13 | 1 << VP_R14 | 1 << VP_R15 : 1 << VP_EBX;
    if (asked_unsaved > 0 && all_ones == asked_unsaved)
        out->known &= ~unsaved;
    if ((mask & SP_AND_IP) == SP_AND_IP && out->known)
        out->abi = wide ? VP_ABI_X86_64 : VP_ABI_I386;
}

static bool from_saved(const uint8_t *bytes, size_t length, struct vp_registers *out)
{
    enum { WIDE_BYTES = 21 * 8, NARROW_BYTES = 17 * 4, WIDE_CS = 17, USER_CS_32 = 0x23 };
    /* For each register in perf's order, its word among those that are saved. */
    static const uint8_t in_wide[] = {10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0};
    static const uint8_t in_narrow[] = {6, 0, 1, 2, 3, 4, 5, 15, 12};
    bool wide = length >= WIDE_BYTES;
    if (!wide && length != NARROW_BYTES)
        return false;
    bool runs_wide = wide && (uint16_t)vp_load(bytes + WIDE_CS * sizeof(uint64_t), 2) != USER_CS_32;
    *out = (struct vp_registers){.abi = runs_wide ? VP_ABI_X86_64 : VP_ABI_I386};
    for (size_t i = 0; i < (runs_wide ? sizeof in_wide : sizeof in_narrow); i++)
        vp_register_set(
            out, (runs_wide ? x86_64_numbers : i386_numbers)[i],
            vp_load(bytes + (wide ? in_wide[i] * sizeof(uint64_t) : in_narrow[i] * sizeof(uint32_t)),
                    runs_wide ? 8 : 4));
    return true;
}

const struct vp_perf_cpu vp_perf_x86 = {recognises, wanted_mask, from_sample, .from_saved = from_saved};
