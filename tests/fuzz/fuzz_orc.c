/* The input is a guest's whole memory, without paging: ORC's addresses, its entries, and a stack that ends
 * in the registers. All of it is also code. */
#include "base/bytes.h"
#include "base/cursor.h"
#include "guest/linux/cpu.h"
#include "guest/linux/stack.h"

enum {
    RULES = 64,
    ADDRESSES = 8,
    ENTRIES = ADDRESSES + RULES * VP_ORC_ADDRESS_BYTES,
    STACK = ENTRIES + RULES * VP_ORC_ENTRY_BYTES,
    SIZE = 2048
};

static bool read_bytes(void *bytes, uint64_t address, void *out, size_t count)
{
    return vp_bytes_read(bytes, address, out, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t memory[SIZE];
    static struct vp_ram ram;
    static struct vp_kernel_trace trace;
    if (size < SIZE)
        return 0;
    memcpy(memory, data, SIZE);
    struct vp_bytes bytes = vp_bytes_of_memory(memory, SIZE);
    vp_ram_start(&ram, &(struct vp_guest_memory){read_bytes, &bytes}, 1 << 16);
    struct vp_kernel kernel = {.space = {&ram, 0, VP_PAGING_OFF},
                               .cpu = vp_linux_cpu_of(VP_ABI_X86_64),
                               .user_sp_at = 1024,
                               .word = data[0] & 1 ? 4 : 8,
                               .at = {.entry_code = 256,
                                      .entry_code_end = 512,
                                      .call_entry = 256,
                                      .call_entry_end = 272,
                                      .orc_addresses = ADDRESSES,
                                      .orc_addresses_end = ENTRIES,
                                      .orc_entries = ENTRIES}};
    static const char *const names[] = {"__x86_indirect_thunk_rax", "syscall_return_via_sysret", "function"};
    for (uint32_t i = 0; i < VP_COUNT(names); i++)
        vp_symbols_add(&kernel.functions,
                       (struct vp_symbol){.address = 256 * i, .name = names[i], .size = i < 2 ? 256 : SIZE});
    vp_symbols_finish(&kernel.functions);

    struct vp_registers registers = {.abi = kernel.word == 4 ? VP_ABI_I386 : VP_ABI_X86_64};
    for (unsigned i = 0; i < VP_MAX_REGISTERS; i++)
        vp_register_set(&registers, i, vp_load(data + SIZE - 2 * (i + 1), 2));
    struct vp_code *code = vp_code_new(&kernel);
    struct vp_stack_window stack = {STACK, memory + STACK, SIZE - STACK, NULL};
    kernel.cpu->unwind(&(struct vp_kernel_walk){&kernel, code, &stack, 1, STACK, data[0] & 2, .parked = {0}},
                       &registers, &trace);
    if (trace.depth < 1 || trace.address[0] != registers.value[vp_arch_of(registers.abi)->pc])
        abort();
    vp_code_free(code);
    vp_symbols_free(&kernel.functions);
    return 0;
}
