/* The input is an arm64 kernel's code and one of its stacks, which starts with the registers. Each small
 * number in it is taken for an address in them. */
#include "guest/linux/cpu.h"
#include "guest/linux/stack.h"
#include "unit/fake_arm64.h"

#define BASE UINT64_C(0xffffffc000000000)
enum { WORDS = 512, FUNCTION = 256, SAVED = 336 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct geometry geometry = {12, 39, 3, false};
    static const char *const names[] = {"vectors",       "el0t_64_sync", "el1h_64_irq", "el0t_32_sync",
                                        "ret_to_kernel", "ret_to_user",  "caller",      "callee"};
    static struct machine *machine;
    static struct vp_kernel kernel;
    static struct vp_kernel_trace trace;
    static uint64_t *words;
    if (!machine) {
        machine = machine_new(VP_PAGING_OFF);
        uint64_t root = arm_pages(machine, &geometry, 1), page = arm_pages(machine, &geometry, 1);
        for (uint64_t alias = 0; alias < 2; alias++)
            arm_map(machine, &geometry, root, BASE + alias * VP_PAGE, page, 0, ARM_READ_ONLY);
        struct vp_vcpu_state state = arm_state(&geometry, 0, root, EL1, BASE);
        kernel = (struct vp_kernel){vp_vcpu_space(&machine->ram, &state, BASE),
                                    .cpu = vp_linux_cpu_of(VP_ABI_ARM64),
                                    .word = 8,
                                    .landmark = BASE,
                                    .landmark_physical = page,
                                    .at = {.entry_code = BASE, .entry_code_end = BASE + 6 * FUNCTION},
                                    .maps_entry_twice = true,
                                    .user_registers_at = VP_PAGE - SAVED,
                                    .saved_registers_size = SAVED,
                                    .frame_record_at = SAVED - 32};
        for (uint64_t i = 0; i < VP_COUNT(names); i++)
            vp_symbols_add(&kernel.functions,
                           (struct vp_symbol){BASE + i * FUNCTION, names[i], .size = FUNCTION});
        vp_symbols_finish(&kernel.functions);
        words = (uint64_t *)(machine->bytes + page);
    }
    memset(words, 0, VP_PAGE);
    memcpy(words, data, VP_MIN(size, (size_t)VP_PAGE));
    for (size_t i = 0; i < WORDS; i++)
        words[i] += words[i] >= 16 && words[i] >> 16 == 0 ? BASE : 0;
    machine_refresh(machine);

    struct vp_registers registers = {.abi = VP_ABI_ARM64};
    for (unsigned i = 0; i <= VP_ARM64_PC; i++)
        vp_register_set(&registers, i, words[VP_ARM64_PC - i]);
    struct vp_code *code = vp_code_new(&kernel);
    struct vp_stack_window stack = {BASE, (const uint8_t *)words, VP_PAGE, NULL};
    kernel.cpu->unwind(&(struct vp_kernel_walk){&kernel, code, &stack, 0, words[33] & 1 ? 0 : BASE,
                                                .parked = {words[34], words[35], words[36]}},
                       &registers, &trace);
    if (trace.depth < 1 || trace.depth > VP_MAX_KERNEL_DEPTH ||
        trace.address[0] != registers.value[VP_ARM64_PC] || (trace.user.abi && trace.end != VP_END_COMPLETE))
        abort();
    vp_code_free(code);
    return 0;
}
