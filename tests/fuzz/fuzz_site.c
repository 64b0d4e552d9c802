#include "object/parser_child.h"
#include "unwind/unwind.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct vp_rule *rule_at(void *site, uint64_t address, bool is_call, enum vp_stack_end *why)
{
    (void)is_call;
    *why = address % 64 == 0 ? VP_END_NO_MAPPING : ((struct vp_site *)site)->why_no_rule;
    return address % 64 == 0 ? NULL : ((struct vp_site *)site)->rule;
}

static bool read_code(void *site, uint64_t address, void *out, size_t count)
{
    (void)site, (void)address, (void)out, (void)count;
    return false;
}

static uint64_t function_start(void *site, uint64_t address)
{
    return address - ((struct vp_site *)site)->symbol_offset;
}

/* The answer of a parser that a hostile file has taken over must be safe to unwind by. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct vp_trace trace;
    static const struct vp_code_ops code = {rule_at, read_code, function_start, NULL, NULL, NULL};
    struct vp_cursor in = vp_cursor_on(data, size);
    struct vp_site site;
    struct vp_rule rule;
    if (!vp_site_decode(&in, &site, &rule))
        return 0;
    if ((site.unnamed == VP_NAMED) != (site.symbol != NULL))
        abort();
    struct vp_stack_window stack = {0x1008, data, size, NULL};
    struct vp_registers registers = {.known = (UINT64_C(1) << VP_MAX_REGISTERS) - 1, .abi = VP_ABI_X86_64};
    for (size_t i = 0; i < VP_MAX_REGISTERS; i++)
        registers.value[i] = stack.address;
    vp_unwind(&(struct vp_unwind_input){registers, &stack, &code, &site, false}, &trace);
    return 0;
}
