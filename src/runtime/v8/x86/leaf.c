/* V8's code has no unwind tables, and a builtin makes its frame only on the paths that need one. So this
 * follows the code from the pc on, until it shows whether it has a frame, and where its return address is. */
#include "runtime/v8/x86/leaf.h"

#include "unwind/arch.h"
#include "unwind/x86/instruction.h"
#include "unwind/x86/registers.h"

enum { WORD = 8, MAX_FOLLOWED = 400, MAX_PATHS = 12, MAX_TARGETS = 48, MAX_PUSHED = 8, MAX_SEARCHED = 8 };
enum { LONGEST_BLOCK = 64, BASELINE_PROLOGUE = 64 };
enum { SP = 4, BP = 5, R10 = 10, REGISTERS = 16 }; /* as instructions number them */

enum effect {
    NOTHING,
    PUSHES,
    POPS,
    MOVES_SP, /* by the operand */
    LOSES_SP,
    SETS_FRAME,
    DROPS_FRAME,
    CALLS,
    RETURNS,
    BRANCHES,
    JUMPS,
    JUMPS_AWAY, /* to an address in a register */
    ADDS_TABLE, /* to an entry of that table, for the jump of a switch */
    ENDS,
};

struct action {
    enum effect effect;
    uint64_t operand; /* a register, a distance or a target */
    uint64_t next;
};

/* Only pushes and pops change the registers here: that is how V8 moves return addresses. */
struct path {
    uint64_t pc, sp; /* the second is below what has been pushed, and 0 if it is not known */
    uint64_t registers[REGISTERS + 1], pushed[MAX_PUSHED];
    unsigned count;
};

struct search {
    const struct vp_v8_leaf *leaf;
    struct vp_memory *memory;
    struct path paths[MAX_PATHS];
    uint64_t targets[MAX_TARGETS];
    unsigned path_count, target_count, followed;
    bool left; /* some path left the code as if it had no frame */
    uint64_t return_address, caller_sp;
};

static struct action action_of(const struct vp_x86_instruction *i, uint64_t next)
{
    unsigned opcode = i->opcode, variant = i->reg % 8;
    uint64_t immediate = (uint64_t)i->immediate;
    unsigned to = opcode & 2 ? i->reg : i->in_memory ? VP_X86_NONE : i->rm;
    unsigned from = !(opcode & 2) ? i->reg : i->in_memory ? VP_X86_NONE : i->rm;
    bool moves = opcode == 0x89 || opcode == 0x8b, on_sp = !i->in_memory && i->rm == SP;
    if (opcode >> 3 == 0x50 >> 3 || opcode >> 3 == 0x58 >> 3)
        return (struct action){opcode & 8 ? POPS : PUSHES, i->rm, next};
    if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c || (opcode == 0xff && variant == 6))
        return (struct action){PUSHES, VP_X86_NONE, next};
    if (opcode == 0x8f || opcode == 0x9d)
        return (struct action){POPS, VP_X86_NONE, next};
    if (opcode >> 4 == 7 || opcode >> 4 == (VP_X86_ESCAPED + 0x80) >> 4)
        return (struct action){BRANCHES, next + immediate, next};
    if (opcode == 0xe9 || opcode == 0xeb)
        return (struct action){JUMPS, next + immediate, next};
    if ((opcode == 0x81 || opcode == 0x83) && on_sp && (variant == 0 || variant == 5))
        return (struct action){MOVES_SP, variant == 0 ? immediate : -immediate, next};
    if (opcode == 0x8d && i->reg == SP && i->rm == SP && !i->indexed)
        return (struct action){MOVES_SP, (uint64_t)i->displacement, next};
    bool computes = opcode == 0x01 || opcode == 0x03 || opcode == 0x29 || opcode == 0x2b;
    enum effect effect = NOTHING;
    if (opcode == 0xe8 || (opcode == 0xff && variant == 2))
        effect = CALLS;
    else if (opcode == 0xff && variant == 4)
        effect = i->indexed && i->rm == R10 ? ENDS : JUMPS_AWAY;
    else if (opcode == 0xc2 || opcode == 0xc3)
        effect = RETURNS;
    else if (moves && to == BP && from == SP)
        effect = SETS_FRAME;
    else if (opcode == 0xc9 || (moves && to == SP && from == BP) || (moves && to == BP && i->rm == BP))
        effect = DROPS_FRAME;
    else if (((moves || computes) && to == SP) || (opcode == 0x8d && i->reg == SP) ||
             ((opcode == 0x81 || opcode == 0x83) && on_sp && variant == 4))
        effect = LOSES_SP;
    else if (computes && opcode < 8 && (from == R10 || to == R10))
        effect = ADDS_TABLE;
    return (struct action){effect, 0, next};
}

static struct action action_at(struct vp_memory *memory, uint64_t pc)
{
    uint8_t bytes[VP_X86_LONGEST] = {0};
    size_t in_page = VP_CAPTURE_PAGE - pc % VP_CAPTURE_PAGE;
    struct vp_x86_instruction instruction;
    bool read = vp_read_live(memory, pc, bytes, sizeof bytes) ||
                (in_page < sizeof bytes && vp_read_live(memory, pc, bytes, in_page));
    return read && vp_x86_decode(bytes, 8, &instruction) ? action_of(&instruction, pc + instruction.length)
                                                         : (struct action){.effect = ENDS};
}

static void push(struct path *path, uint64_t value)
{
    path->pushed[path->count++ % MAX_PUSHED] = value;
    path->sp -= path->sp ? WORD : 0;
}

static uint64_t pop(struct vp_memory *memory, struct path *path)
{
    uint64_t value = path->count > 0 ? path->pushed[--path->count % MAX_PUSHED]
                     : path->sp      ? vp_copied_word(memory, path->sp)
                                     : 0;
    path->sp += path->sp ? WORD : 0;
    return value;
}

static void move_sp(struct path *path, int64_t distance)
{
    int64_t count = path->count - distance / WORD;
    for (int64_t i = path->count; i < count && i < path->count + MAX_PUSHED; i++)
        path->pushed[i % MAX_PUSHED] = 0;
    path->count = path->count > 0 && count > 0 && count < INT16_MAX ? (unsigned)count : 0;
    path->sp += path->sp ? (uint64_t)distance : 0;
}

static bool follows_call(struct vp_memory *memory, uint64_t address)
{
    uint8_t code[VP_CALL_BYTES];
    int64_t displacement;
    return vp_read_live(memory, address - sizeof code, code, sizeof code) &&
           vp_arch_of(VP_ABI_X86_64)->call_before(code, &displacement) != VP_CALL_NONE;
}

static bool returns_to_v8(const struct search *search, uint64_t address)
{
    return follows_call(search->memory, address) &&
           search->leaf->is_v8_code(search->leaf->context, address - 1);
}

static bool is_new_target(struct search *search, uint64_t target)
{
    for (unsigned i = 0; i < search->target_count; i++)
        if (search->targets[i] == target)
            return false;
    if (search->target_count == MAX_TARGETS)
        return false;
    search->targets[search->target_count++] = target;
    return true;
}

/* The return address should be on top of the path's stack. */
static enum vp_v8_leaf_state leave(struct search *search, struct path *path, bool surely)
{
    uint64_t address = pop(search->memory, path);
    search->left = true;
    if (surely ? !follows_call(search->memory, address)
               : search->return_address || !returns_to_v8(search, address))
        return VP_V8_LOST;
    search->return_address = address;
    search->caller_sp = path->sp;
    return surely ? VP_V8_FRAMELESS : VP_V8_LOST;
}

/* VP_V8_LOST stands for a path that settles nothing. */
static enum vp_v8_leaf_state follow(struct search *search, struct path *path)
{
    for (enum effect last = NOTHING; search->followed++ < MAX_FOLLOWED;) {
        struct action action = action_at(search->memory, path->pc);
        path->pc = action.next;
        switch (action.effect) {
        case PUSHES:
            push(path, action.operand < REGISTERS ? path->registers[action.operand] : 0);
            break;
        case POPS:
            if (action.operand == BP && path->count == 0)
                return VP_V8_FRAMED;
            path->registers[action.operand] = pop(search->memory, path);
            break;
        case MOVES_SP:
            move_sp(path, (int64_t)action.operand);
            break;
        case LOSES_SP:
            path->sp = path->count = 0;
            break;
        case SETS_FRAME:
            pop(search->memory, path);
            return leave(search, path, true);
        case DROPS_FRAME:
        case CALLS:
            return VP_V8_FRAMED;
        case RETURNS:
            return leave(search, path, true);
        case JUMPS_AWAY:
            return last == ADDS_TABLE ? VP_V8_LOST : leave(search, path, false);
        case BRANCHES:
            if (search->path_count < MAX_PATHS && is_new_target(search, action.operand)) {
                search->paths[search->path_count] = *path;
                search->paths[search->path_count++].pc = action.operand;
            }
            break;
        case JUMPS:
            if (!is_new_target(search, path->pc = action.operand))
                return VP_V8_LOST;
            break;
        case ENDS:
            return VP_V8_LOST;
        default:
            break;
        }
        last = action.effect;
    }
    return VP_V8_LOST;
}

static bool finds_return_address(struct search *search, uint64_t slot)
{
    search->return_address = vp_copied_word(search->memory, slot);
    search->caller_sp = slot + WORD;
    return returns_to_v8(search, search->return_address);
}

/* Baseline code calls a builtin that makes its frame for it. */
static bool awaits_baseline_frame(const struct search *search, uint64_t pc)
{
    struct action action = {.next = search->leaf->start};
    if (!search->leaf->is_baseline || pc - action.next >= BASELINE_PROLOGUE)
        return false;
    while (action.next < pc && action.effect != CALLS && action.effect != ENDS)
        action = action_at(search->memory, action.next);
    return action.effect != CALLS && action.effect != ENDS;
}

static enum vp_v8_leaf_state examine(struct search *search, uint64_t pc)
{
    static const uint8_t dwarf[REGISTERS] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
    const struct vp_registers *registers = search->leaf->registers;
    uint64_t sp = registers->value[VP_RSP];
    if (awaits_baseline_frame(search, pc))
        return finds_return_address(search, sp) ? VP_V8_FRAMELESS : VP_V8_LOST;
    search->paths[0] = (struct path){.pc = pc, .sp = sp};
    for (unsigned i = 0; i < REGISTERS; i++)
        search->paths[0].registers[i] =
            vp_register_known(registers, dwarf[i]) ? registers->value[dwarf[i]] : 0;
    for (search->path_count = 1; search->path_count > 0;) {
        struct path path = search->paths[--search->path_count];
        enum vp_v8_leaf_state state = follow(search, &path);
        if (state != VP_V8_LOST)
            return state;
    }
    return !search->left ? VP_V8_FRAMED : search->return_address ? VP_V8_FRAMELESS : VP_V8_LOST;
}

/* Arguments are being moved, and the return address with them. */
static enum vp_v8_leaf_state search_stack(struct search *search)
{
    const struct vp_registers *registers = search->leaf->registers;
    uint64_t slot = registers->value[VP_RSP];
    for (unsigned i = 0; i < MAX_SEARCHED && slot < registers->value[VP_RBP]; i++, slot += WORD)
        if (finds_return_address(search, slot))
            return VP_V8_FRAMELESS;
    return VP_V8_LOST;
}

/* The registers may be those of any instruction in the pc's block, which may make a frame or drop one. */
static enum vp_v8_leaf_state examine_block(struct search *search, uint64_t pc)
{
    const struct vp_registers *registers = search->leaf->registers;
    uint64_t sp = registers->value[VP_RSP], fp = registers->value[VP_RBP], size = 0;
    bool has_set = false, has_dropped = false;
    struct action action = {.next = pc};
    for (unsigned i = 0; i < LONGEST_BLOCK && (action.effect < CALLS || action.effect == ADDS_TABLE); i++) {
        action = action_at(search->memory, action.next);
        size += action.effect == PUSHES ? WORD : action.effect == MOVES_SP ? -action.operand : 0;
        size = action.effect == SETS_FRAME ? 0 : size;
        has_set |= action.effect == SETS_FRAME;
        has_dropped |= action.effect == DROPS_FRAME || (action.effect == POPS && action.operand == BP);
        if (has_set && fp - sp == size + (action.effect == CALLS && fp - sp > size ? WORD : 0))
            return VP_V8_FRAMED;
    }
    if (has_dropped && vp_copied_word(search->memory, sp - WORD) == fp && finds_return_address(search, sp))
        return VP_V8_FRAMELESS;
    search->return_address = 0;
    enum vp_v8_leaf_state state = examine(search, pc);
    if (state == VP_V8_LOST && action.effect == RETURNS && finds_return_address(search, sp - WORD))
        return VP_V8_FRAMELESS;
    return state;
}

enum vp_v8_leaf_state vp_x86_examine_v8_leaf(const struct vp_v8_leaf *leaf, struct vp_registers *caller)
{
    const struct vp_registers *registers = leaf->registers;
    struct search search = {.leaf = leaf, .memory = &leaf->sample->memory};
    uint64_t pc = registers->value[VP_RIP];
    enum vp_v8_leaf_state state = leaf->sample->pc_lags ? examine_block(&search, pc) : examine(&search, pc);
    if (state == VP_V8_LOST)
        state = search_stack(&search);
    if (state != VP_V8_FRAMELESS)
        return state;
    *caller = (struct vp_registers){.abi = registers->abi};
    vp_register_set(caller, VP_RIP, search.return_address);
    vp_register_set(caller, VP_RSP, VP_MAX(search.caller_sp, registers->value[VP_RSP]));
    vp_register_set(caller, VP_RBP, registers->value[VP_RBP]);
    return state;
}
