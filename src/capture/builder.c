#include "capture/builder.h"

/* Until a block ends, the skips out of it have this plus the block's depth as their target. That is past the
 * end of any program, which is where the skips out of depth 0 are to go. */
enum { UNRESOLVED = VP_MAX_STEPS };

struct vp_builder vp_builder_on(struct vp_capture_program *program)
{
    program->kernel_space = program->count = 0;
    return (struct vp_builder){.program = program, .registers = VP_INPUTS};
}

bool vp_builder_finish(struct vp_builder *b)
{
    if (b->too_large)
        b->program->count = 0;
    return !b->too_large;
}

bool vp_builder_finish_process(struct vp_builder *b, struct vp_process_program *out)
{
    b->too_large |= b->program->count > VP_MAX_PROCESS_STEPS;
    bool fits = vp_builder_finish(b);
    *out = (struct vp_process_program){.count = b->program->count};
    for (size_t i = 0; i < out->count; i++)
        out->steps[i] = b->program->steps[i];
    return fits;
}

static void append(struct vp_builder *b, struct vp_capture_step step, struct vp_operand right)
{
    step.right = right.number;
    step.constant = right.constant;
    b->too_large |= b->program->count == VP_MAX_STEPS;
    if (!b->too_large)
        b->program->steps[b->program->count++] = step;
}

static struct vp_operand append_with_result(struct vp_builder *b, struct vp_capture_step step,
                                            struct vp_operand right)
{
    b->too_large |= b->registers == VP_CAPTURE_REGISTERS;
    step.result = (uint8_t)b->registers++;
    append(b, step, right);
    return (struct vp_operand){step.result, 0};
}

struct vp_operand vp_step_variable(struct vp_builder *b, struct vp_operand value)
{
    return vp_step_add(b, vp_constant(0), value);
}

void vp_step_set(struct vp_builder *b, struct vp_operand variable, struct vp_operand value)
{
    append(b, (struct vp_capture_step){.op = VP_OP_ADD, .result = variable.number}, value);
}

/* A step's left operand has no constant. */
static uint8_t register_with(struct vp_builder *b, struct vp_operand value)
{
    return value.constant ? vp_step_variable(b, value).number : value.number;
}

struct vp_operand vp_step_add(struct vp_builder *b, struct vp_operand left, struct vp_operand right)
{
    right.constant += left.constant;
    return append_with_result(b, (struct vp_capture_step){.op = VP_OP_ADD, .left = left.number}, right);
}

struct vp_operand vp_step_subtract(struct vp_builder *b, struct vp_operand left, struct vp_operand right)
{
    right.constant -= left.constant;
    return append_with_result(b, (struct vp_capture_step){.op = VP_OP_SUBTRACT, .left = left.number}, right);
}

struct vp_operand vp_step_mask(struct vp_builder *b, struct vp_operand value, uint64_t mask)
{
    struct vp_capture_step step = {.op = VP_OP_MASK, .left = register_with(b, value)};
    return append_with_result(b, step, vp_constant(mask));
}

struct vp_operand vp_step_load(struct vp_builder *b, struct vp_operand space, struct vp_operand address,
                               unsigned width)
{
    struct vp_capture_step step = {
        .op = VP_OP_LOAD, .left = register_with(b, space), .width = (uint16_t)width};
    return append_with_result(b, step, address);
}

static struct vp_operand append_copy(struct vp_builder *b, uint8_t op, struct vp_operand space,
                                     struct vp_operand address, struct vp_operand length)
{
    struct vp_operand count = vp_step_variable(b, length);
    append(b, (struct vp_capture_step){.op = op, .result = count.number, .left = register_with(b, space)},
           address);
    return count;
}

struct vp_operand vp_step_copy(struct vp_builder *b, struct vp_operand space, struct vp_operand address,
                               struct vp_operand length)
{
    return append_copy(b, VP_OP_COPY, space, address, length);
}

struct vp_operand vp_step_copy_sparse(struct vp_builder *b, struct vp_operand space,
                                      struct vp_operand address, struct vp_operand length)
{
    return append_copy(b, VP_OP_COPY_SPARSE, space, address, length);
}

void vp_step_note(struct vp_builder *b, unsigned number, struct vp_operand value)
{
    append(b, (struct vp_capture_step){.op = VP_OP_NOTE, .left = register_with(b, value)},
           vp_constant(number));
}

static void append_skip(struct vp_builder *b, struct vp_test test, unsigned block)
{
    struct vp_capture_step step = {.op = (uint8_t)test.skip_unless,
                                   .left = register_with(b, test.left),
                                   .target = (uint16_t)(UNRESOLVED + block)};
    append(b, step, test.right);
}

void vp_step_only_if(struct vp_builder *b, struct vp_test test)
{
    append_skip(b, test, b->depth);
}

unsigned vp_this_block(const struct vp_builder *b)
{
    return b->depth;
}

void vp_step_leave(struct vp_builder *b, unsigned block)
{
    append_skip(b, vp_nonzero(vp_constant(0)), block);
}

/* A loop counts its rounds in the first register that is free at its start. */
void vp_block_begin(struct vp_builder *b, unsigned rounds)
{
    unsigned registers = b->registers;
    if (rounds > 1)
        vp_step_variable(b, vp_constant(0));
    b->too_large |= b->depth >= VP_MAX_BLOCK_DEPTH;
    if (b->depth < VP_MAX_BLOCK_DEPTH)
        b->blocks[b->depth] = (struct vp_block){(unsigned)b->program->count, registers, rounds, false};
    b->depth++;
}

/* True at the first call, so that the block's body is written. The second call ends the block. */
bool vp_block_next(struct vp_builder *b)
{
    if (b->depth > VP_MAX_BLOCK_DEPTH) {
        b->depth--;
        return false;
    }
    struct vp_block *block = &b->blocks[b->depth - 1];
    if (!block->entered)
        return block->entered = true;
    if (block->rounds > 1)
        append(b,
               (struct vp_capture_step){.op = VP_OP_REPEAT,
                                        .result = (uint8_t)block->registers,
                                        .target = (uint16_t)block->first_step},
               vp_constant(block->rounds));
    for (unsigned i = block->first_step; i < b->program->count; i++)
        if (b->program->steps[i].target == UNRESOLVED + b->depth)
            b->program->steps[i].target = (uint16_t)b->program->count;
    b->registers = block->registers;
    b->depth--;
    return false;
}
