#include "runtime/arm64/code.h"

enum { MAX_FOLLOWED = 1024, MAX_FORKS = 16, MAX_TARGETS = 96, LONGEST_BLOCK = 128, LONGEST_ADDRESS = 4 };

uint32_t vp_a64_fetch(struct vp_a64_code *code, uint64_t address)
{
    uint64_t start = address - address % VP_A64_LINE;
    if (code->line_address != start && !vp_read_live(code->memory, start, code->line, sizeof code->line))
        memset(code->line, 0, sizeof code->line);
    code->line_address = start;
    return address % VP_A64_SIZE == 0 ? vp_a64_at(code->line, address % VP_A64_LINE / VP_A64_SIZE) : 0;
}

static uint32_t fetch_before(struct vp_a64_code *code, uint64_t address, uint64_t instructions)
{
    return vp_a64_fetch(code, address - instructions * VP_A64_SIZE);
}

bool vp_a64_follows_call(struct vp_a64_code *code, uint64_t address)
{
    return vp_a64_calls(vp_a64_step_of(fetch_before(code, address, 1)));
}

/* What the instructions just before the address put in the register, if that is a constant. */
static uint64_t constant_before(struct vp_a64_code *code, uint64_t address, unsigned number)
{
    uint64_t low = 0, last = address - VP_A64_SIZE;
    uint32_t word = vp_a64_fetch(code, last), page = fetch_before(code, last, 1);
    if ((word & 0xff00001f) == (0x58000000 | number)) /* ldr, from among the code */
        return vp_live_word(code->memory, last + (uint64_t)vp_a64_signed(word, 5, 19) * VP_A64_SIZE);
    if ((word & 0xffc003ff) == (0x91000000 | number << 5 | number)) /* add */
        return vp_a64_is_adrp(page) && vp_a64_field(page, 0, 5) == number
                   ? vp_a64_page(page, last - VP_A64_SIZE) + vp_a64_field(word, 10, 12)
                   : 0;
    for (unsigned i = 0; i < LONGEST_ADDRESS; word = fetch_before(code, last, ++i)) {
        if ((word & 0xdf80001f) != (0xd2800000 | number)) /* movz, and then movk */
            break;
        low |= (uint64_t)vp_a64_field(word, 5, 16) << 16 * vp_a64_field(word, 21, 2);
        if (!vp_a64_field(word, 29, 1))
            return low;
    }
    return 0;
}

uint64_t vp_a64_destination(struct vp_a64_code *code, uint64_t address)
{
    struct vp_a64_step step = vp_a64_step_of(vp_a64_fetch(code, address));
    if (step.flow == VP_A64_JUMP || step.flow == VP_A64_CALL)
        return address + (uint64_t)step.distance;
    return step.flow == VP_A64_JUMP_REGISTER || step.flow == VP_A64_CALL_REGISTER
               ? constant_before(code, address, step.target)
               : 0;
}

uint64_t vp_a64_block_end(struct vp_a64_code *code, uint64_t address)
{
    for (unsigned i = 0; i < LONGEST_BLOCK && vp_a64_step_of(vp_a64_fetch(code, address)).flow == VP_A64_NEXT;
         i++)
        address += VP_A64_SIZE;
    return address;
}

/* It jumps through a register that an adr has just set to a table. */
static bool is_switch(struct vp_a64_code *code, uint64_t address, struct vp_a64_step step)
{
    enum { REACH = 6 };
    for (unsigned i = 2; step.flow == VP_A64_JUMP_REGISTER && i <= REACH; i++) {
        uint32_t word = fetch_before(code, address, i);
        if ((word & 0x9f00001f) == (0x10000000 | step.target))
            return true;
        if (vp_a64_step_of(word).flow != VP_A64_NEXT)
            break;
    }
    return false;
}

struct forks {
    struct vp_a64_path paths[MAX_FORKS]; /* still to be followed */
    uint64_t targets[MAX_TARGETS];       /* all so far */
    size_t count, target_count;
};

/* Keeps the last place for a jump, which is followed at once. */
static void fork_path(struct forks *forks, const struct vp_a64_path *path, struct vp_a64_step step)
{
    uint64_t target = path->at + (uint64_t)step.distance;
    for (size_t i = 0; i < forks->target_count; i++)
        if (forks->targets[i] == target)
            return;
    if (forks->target_count < MAX_TARGETS && forks->count + (step.flow == VP_A64_BRANCH) < MAX_FORKS) {
        forks->targets[forks->target_count++] = target;
        forks->paths[forks->count++] = (struct vp_a64_path){target, path->effects};
    }
}

bool vp_a64_follow(struct vp_a64_code *code, uint64_t start,
                   enum vp_a64_verdict (*visit)(void *context, const struct vp_a64_path *path, uint32_t word),
                   void *context)
{
    struct forks forks;
    struct vp_a64_path path = {.at = start};
    forks.count = forks.target_count = 0;
    vp_effects_start(&path.effects);
    for (unsigned i = 0; i < MAX_FOLLOWED; i++) {
        uint32_t word = vp_a64_fetch(code, path.at);
        struct vp_a64_step step = vp_a64_step_of(word);
        enum vp_a64_verdict verdict = step.flow == VP_A64_TRAP || is_switch(code, path.at, step)
                                          ? VP_A64_DROP_PATH
                                          : visit(context, &path, word);
        if (verdict == VP_A64_DONE)
            return true;
        if (verdict == VP_A64_GO_ON && (step.flow == VP_A64_BRANCH || step.flow == VP_A64_JUMP))
            fork_path(&forks, &path, step);
        if (verdict == VP_A64_GO_ON &&
            (step.flow == VP_A64_NEXT || step.flow == VP_A64_BRANCH || vp_a64_calls(step))) {
            vp_a64_apply(&path.effects, word);
            path.at += VP_A64_SIZE;
        } else if (forks.count > 0) {
            path = forks.paths[--forks.count];
        } else {
            break;
        }
    }
    return false;
}

static uint64_t copied_slot(struct vp_a64_origin *origin, uint64_t address)
{
    uint64_t value;
    if (vp_read_copied(origin->memory, address, &value, sizeof value))
        return value;
    origin->ran_out = true;
    return 0;
}

uint64_t vp_a64_number(struct vp_a64_origin *origin, struct vp_value value)
{
    if (value.kind == VP_VALUE_UNKNOWN || value.base == VP_VALUE_ZERO ||
        !vp_register_known(origin->registers, value.base))
        return 0;
    uint64_t sum = origin->registers->value[value.base] + (uint64_t)(int64_t)value.offset;
    return value.kind == VP_VALUE_LOADED ? copied_slot(origin, sum) : sum;
}

uint64_t vp_a64_slot(struct vp_a64_origin *origin, const struct vp_effects *effects, uint64_t address)
{
    for (size_t i = 0; i < effects->store_count; i++)
        if (vp_a64_number(origin, effects->stores[i].place) == address)
            return vp_a64_number(origin, effects->stores[i].value);
    return copied_slot(origin, address);
}
