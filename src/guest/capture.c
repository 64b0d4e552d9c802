#include "guest/capture.h"

#include "base/cursor.h"
#include "base/memory.h"
#include "guest/x86/paging.h"
#include "object/xen_image.h"
#include "unwind/arch.h"
#include "unwind/x86/registers.h"

enum {
    MAX_TASK_BYTES = 16 * 1024,
    MAX_KERNEL_STACK = 64 * 1024,
    USUAL_KERNEL_STACK = 16 * 1024,
    SAVED_REGISTERS = 192,
    READS = 1024,
};

/* x86 code cannot be read backwards with certainty, and 0xf4 is also a common operand, so a halt counts
 * only in the settings in which kernels and firmware use it. `code` is three bytes before the pc and one
 * at it. */
static bool follows_halt(const uint8_t code[4])
{
    enum {
        HLT = 0xf4,
        STI = 0xfb,
        CLI = 0xfa,
        RET = 0xc3,
        JMP = 0xeb,
        LONG_JMP = 0xe9,
        IMMEDIATE_GROUP = 0x83
    };
    if (code[0] == 0x0f && code[1] == 0x01 && (code[2] == 0xc9 || code[2] == 0xfb)) /* mwait, mwaitx */
        return true;
    if (code[2] != HLT || code[0] == IMMEDIATE_GROUP)
        return false;
    if (code[1] == STI || code[1] == CLI)
        return true;
    bool is_branch = (code[1] & 0xf0) == 0x70 || (code[1] & 0xf0) == 0xe0;
    bool is_arithmetic = code[1] < 0x40 && (code[1] & 5) == 1;
    bool is_move = code[1] >= 0x84 && code[1] <= 0x8d;
    bool is_frame_slot = (code[1] & 0xc7) == 0x45;
    return !is_branch && !is_arithmetic && !is_move && !is_frame_slot &&
           (code[3] == RET || code[3] == JMP || code[3] == LONG_JMP || code[3] == CLI);
}

static bool is_halted(const struct vp_space *space, const struct vp_vcpu_state *state)
{
    const struct vp_arch *arch = vp_arch_of(state->registers.abi);
    uint8_t code[4];
    if (state->flags & (VP_VCPU_HALTED | VP_VCPU_WAITING))
        return state->flags & VP_VCPU_HALTED;
    return arch && !(state->flags & (VP_VCPU_USER | VP_VCPU_NESTED | VP_VCPU_ENCRYPTED)) &&
           vp_space_read(space, state->registers.value[arch->pc] - 3, code, sizeof code) &&
           follows_halt(code);
}

bool vp_capture_is_halted(const struct vp_guest_memory *memory, const struct vp_vcpu_state *state)
{
    struct vp_ram ram;
    vp_ram_start(&ram, memory, READS);
    return is_halted(&(struct vp_space){&ram, state->page_root, state->paging}, state);
}

static void copy(struct vp_snapshot *snapshot, const struct vp_space *space, uint64_t address, size_t most)
{
    if (snapshot->capture_count == VP_MAX_CAPTURES)
        return;
    size_t room = VP_MAX_CAPTURE_BYTES - snapshot->byte_count;
    uint32_t length =
        (uint32_t)vp_space_copy(space, address, snapshot->bytes + snapshot->byte_count, VP_MIN(most, room));
    if (length > 0)
        snapshot->captures[snapshot->capture_count++] =
            (struct vp_capture){address, snapshot->byte_count, length};
    snapshot->byte_count += length;
}

/* From one word below the stack pointer, where a return has just left its address, if that is mapped. */
static void copy_stack(struct vp_snapshot *snapshot, const struct vp_space *space, uint64_t sp, size_t most)
{
    uint32_t before = snapshot->byte_count;
    copy(snapshot, space, sp - sizeof(uint64_t), most + sizeof(uint64_t));
    if (snapshot->byte_count == before)
        copy(snapshot, space, sp, most);
}

/* 0 if it was not copied. */
static uint64_t copied_word(const struct vp_snapshot *snapshot, uint64_t address, unsigned word)
{
    for (uint32_t i = 0; i < snapshot->capture_count; i++) {
        const struct vp_capture *part = &snapshot->captures[i];
        if (part->length >= word && address - part->address <= part->length - word)
            return vp_load(snapshot->bytes + part->offset + (address - part->address), word);
    }
    return 0;
}

static void copy_kernel_stacks(struct vp_snapshot *snapshot, const struct vp_space *kernel,
                               const struct vp_space *user, const struct vp_capture_plan *plan,
                               uint32_t stack_bytes)
{
    const struct vp_registers *registers = &snapshot->state.registers;
    uint64_t sp = registers->value[vp_arch_of(registers->abi)->sp],
             pc = registers->value[vp_arch_of(registers->abi)->pc];
    unsigned word = vp_paging_word(kernel->paging);
    uint64_t base = copied_word(snapshot, snapshot->task + plan->stack_member, word);
    size_t size = VP_MIN(plan->stack_size, (uint32_t)MAX_KERNEL_STACK);
    bool compat = pc - plan->compat_entry < plan->compat_entry_size;
    if (compat || pc - plan->call_entry < plan->call_entry_size) {
        struct vp_translation page;
        bool parked = !vp_space_translate(user, sp, &page) || !page.user;
        if (parked && compat) {
            sp = registers->value[VP_R8];
        } else if (parked) {
            copy(snapshot, kernel, plan->parked_sp, word);
            sp = copied_word(snapshot, plan->parked_sp, word);
        }
        copy_stack(snapshot, user, sp, stack_bytes);
        return;
    }
    if (sp - base <= size) {
        /* The user's registers are wanted even after they have been popped. */
        sp = VP_MIN(sp, base + size - SAVED_REGISTERS);
        copy_stack(snapshot, kernel, sp, (size_t)(base + size - sp));
    } else {
        /* On an interrupt's stack. How much of the task's is in use shows only when it is unwound. */
        copy_stack(snapshot, kernel, sp, size);
        copy(snapshot, kernel, base, size);
    }
    uint64_t user_sp = copied_word(snapshot, base + plan->user_sp_at, word);
    if (user_sp != 0 && user_sp < base)
        copy_stack(snapshot, user, user_sp, stack_bytes);
}

/* Returns the plan for the domain's own code; NULL if the CPU is not running that. */
static const struct vp_capture_plan *capture_xen(struct vp_snapshot *snapshot, struct vp_ram *ram,
                                                 const struct vp_capture_plan *plan, uint32_t stack_bytes)
{
    static const struct vp_capture_plan none;
    struct vp_vcpu_state *state = &snapshot->state;
    struct vp_space xen = {ram, plan->xen.root, VP_PAGING_4_LEVEL};
    copy(snapshot, &xen, plan->xen.current, sizeof(uint64_t));
    uint64_t vcpu = copied_word(snapshot, plan->xen.current, sizeof(uint64_t));
    if (state->flags & VP_VCPU_NESTED)
        return NULL;
    /* A PV kernel runs at the user's level. */
    uint64_t pc = state->registers.abi == VP_ABI_X86_64 ? state->registers.value[VP_RIP] : 0;
    state->flags = (state->flags & ~(uint32_t)VP_VCPU_USER) | (pc >> 63 ? 0 : VP_VCPU_USER);
    if (vp_is_xen_address(pc)) {
        uint64_t sp = state->registers.value[VP_RSP];
        if (stack_bytes && (state->flags & (VP_VCPU_HELD | VP_VCPU_HALTED)) == VP_VCPU_HELD &&
            vp_is_xen_address(sp))
            copy(snapshot, &xen, sp, (size_t)(VP_XEN_STACK - sp % VP_XEN_STACK));
        return NULL;
    }
    if (state->flags & VP_VCPU_USER)
        copy(snapshot, &xen, vcpu, VP_PAGE); /* which has the kernel's page tables */
    return vcpu == plan->xen.vcpu ? plan : &none;
}

void vp_capture(const struct vp_guest_memory *memory, const struct vp_capture_plan *plan,
                uint32_t stack_bytes, struct vp_snapshot *snapshot)
{
    struct vp_vcpu_state *state = &snapshot->state;
    const struct vp_arch *arch = vp_arch_of(state->registers.abi);
    struct vp_ram ram;
    vp_ram_start(&ram, memory, READS);
    struct vp_space current = {&ram, state->page_root, state->paging};

    snapshot->task = 0;
    snapshot->capture_count = snapshot->byte_count = 0;
    if (is_halted(&current, state))
        state->flags |= VP_VCPU_HALTED;
    if (plan->xen.root && !(plan = capture_xen(snapshot, &ram, plan, stack_bytes)))
        return;
    struct vp_space kernel = {&ram, plan->kernel_root ? plan->kernel_root : state->page_root, state->paging};
    if (!arch || !(state->flags & VP_VCPU_HELD) ||
        (state->flags & (VP_VCPU_HALTED | VP_VCPU_NESTED | VP_VCPU_ENCRYPTED)))
        return;

    if (plan->current_task &&
        vp_space_number(&kernel, plan->current_task, vp_paging_word(state->paging), &snapshot->task))
        copy(snapshot, &kernel, snapshot->task, VP_MIN(plan->task_bytes, (uint32_t)MAX_TASK_BYTES));
    if (stack_bytes == 0 || !vp_register_known(&state->registers, arch->sp))
        return;

    uint64_t sp = state->registers.value[arch->sp];
    stack_bytes = VP_MIN(stack_bytes, (uint32_t)VP_MAX_CAPTURE_BYTES);
    if (state->flags & VP_VCPU_USER)
        copy_stack(snapshot, &current, sp, stack_bytes);
    else if (snapshot->task && plan->stack_size)
        copy_kernel_stacks(snapshot, &kernel, &current, plan, stack_bytes);
    else
        copy_stack(snapshot, &kernel, sp, VP_MAX(stack_bytes, (uint32_t)USUAL_KERNEL_STACK));
}
