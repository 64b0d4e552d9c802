/* evaluate.h: the one evaluator of capture programs. It is compiled as BPF for the host and for KVM, and as
 * C for the probe. The file that includes it supplies what differs: how memory is read, and where copies go.
 *
 * BPF's verifier decides its shape. There is one flat loop, whose every turn runs one step or copies one
 * piece. All state lies in memory, of which the verifier assumes nothing, so it checks the loop's body just
 * once or twice, however long a program is. */
#pragma once

#include "capture/program.h"
#include "capture/snapshot.h"

struct vp_evaluator {
    uint64_t registers[VP_CAPTURE_REGISTERS];
    uint32_t next_step, steps_left;
    uint64_t span_left;
    struct { /* the copy that is under way, if `left` is not 0 */
        uint64_t space, address, left;
        uint32_t result, sparse;
    } copy;
};

/* The including file defines this type and these functions. */
struct capturer;
/* A little-endian integer of 1 to 8 bytes, within one page; 0 if it cannot be read. */
static uint64_t capturer_read(struct capturer *capturer, uint64_t space, uint64_t address, uint32_t width);
/* Adds at most `most` bytes to the output, and returns how many. It may stop at the end of any page. */
static uint64_t capturer_copy(struct capturer *capturer, uint64_t space, uint64_t address, uint64_t most);
/* Adds a word to the output, as if it had been copied from that address. */
static void capturer_note(struct capturer *capturer, uint64_t address, uint64_t value);

struct vp_evaluation {
    struct vp_evaluator *evaluator;
    struct capturer *capturer;
    const struct vp_capture_step *steps;
    uint64_t count, room; /* `count` is not trusted */
};

static inline void vp_evaluate_copy(struct vp_evaluator *evaluator, struct capturer *capturer)
{
    uint64_t address = evaluator->copy.address, left = evaluator->copy.left;
    uint64_t done = capturer_copy(capturer, evaluator->copy.space, address, left);
    evaluator->registers[evaluator->copy.result % VP_CAPTURE_REGISTERS] += done;
    if (done == 0)
        done = evaluator->copy.sparse ? VP_CAPTURE_PAGE - address % VP_CAPTURE_PAGE : left;
    evaluator->copy.address = address + done;
    evaluator->copy.left = done < left ? left - done : 0;
}

/* False at the program's end. */
static inline bool vp_evaluate_step(struct vp_evaluator *evaluator, const struct vp_capture_step *step,
                                    struct capturer *capturer)
{
    uint64_t *result = &evaluator->registers[step->result % VP_CAPTURE_REGISTERS];
    uint64_t left = evaluator->registers[step->left % VP_CAPTURE_REGISTERS];
    uint64_t right = evaluator->registers[step->right % VP_CAPTURE_REGISTERS] + step->constant;
    bool jumps = false;
    switch (step->op) {
    case VP_OP_ADD:
        *result = left + right;
        break;
    case VP_OP_SUBTRACT:
        *result = left - right;
        break;
    case VP_OP_MASK:
        *result = left & right;
        break;
    case VP_OP_LOAD: {
        uint32_t width = (step->width + 7u) % 8 + 1;
        bool in_one_page = right % VP_CAPTURE_PAGE + width <= VP_CAPTURE_PAGE;
        *result = in_one_page ? capturer_read(capturer, left, right, width) : 0;
        break;
    }
    case VP_OP_COPY:
    case VP_OP_COPY_SPARSE:
        evaluator->copy.space = left;
        evaluator->copy.address = right;
        evaluator->copy.left = *result < evaluator->span_left ? *result : evaluator->span_left;
        evaluator->copy.result = step->result;
        evaluator->copy.sparse = step->op == VP_OP_COPY_SPARSE;
        evaluator->span_left -= evaluator->copy.left;
        *result = 0;
        break;
    case VP_OP_SKIP_UNLESS_EQUAL:
        jumps = left != right;
        break;
    case VP_OP_SKIP_UNLESS_DIFFERENT:
        jumps = left == right;
        break;
    case VP_OP_SKIP_UNLESS_BELOW:
        jumps = left >= right;
        break;
    case VP_OP_REPEAT:
        jumps = ++*result < right;
        break;
    case VP_OP_NOTE:
        capturer_note(capturer, vp_note_address(right), left);
        break;
    default:
        return false;
    }
    evaluator->next_step = jumps ? step->target : evaluator->next_step + 1;
    return true;
}

/* One turn of the loop. It has the form that bpf_loop asks for, and so returns 1 to end the loop. */
static long vp_evaluate_turn(uint32_t turn __attribute__((unused)), struct vp_evaluation *run)
{
    struct vp_evaluator *evaluator = run->evaluator;
    if (evaluator->copy.left) {
        vp_evaluate_copy(evaluator, run->capturer);
        return 0;
    }
    uint64_t next = evaluator->next_step;
    VP_CHECKED_AS_IT_IS(next);
    return next >= run->room || next >= run->count || evaluator->steps_left-- == 0 ||
           !vp_evaluate_step(evaluator, &run->steps[next], run->capturer);
}

__attribute__((always_inline)) static inline void vp_evaluate_steps(struct vp_evaluation run, uint32_t most)
{
    run.evaluator->next_step = 0;
    run.evaluator->steps_left = most;
    run.evaluator->copy.left = 0;
#ifdef __bpf__
    /* The program's own bounds come first: a copy takes a turn for each whole page, and at most three more.
     */
    bpf_loop(4 * most + VP_MAX_SPAN / VP_CAPTURE_PAGE, vp_evaluate_turn, &run, 0);
#else
    while (!vp_evaluate_turn(0, &run)) {
    }
#endif
}

/* For these two, the evaluator's inputs must be set. */
__attribute__((always_inline)) static inline void vp_evaluate(struct vp_evaluator *evaluator,
                                                              struct capturer *capturer,
                                                              const struct vp_capture_program *program)
{
    evaluator->span_left = VP_MAX_SPAN;
    vp_evaluate_steps(
        (struct vp_evaluation){evaluator, capturer, program->steps, program->count, VP_MAX_STEPS},
        VP_MAX_STEPS_RUN);
}

/* The program may be NULL. */
__attribute__((always_inline)) static inline void
vp_evaluate_process(struct vp_evaluator *evaluator, struct capturer *capturer,
                    const struct vp_process_program *program)
{
    if (!program)
        return;
    evaluator->span_left = VP_MAX_PROCESS_SPAN;
    vp_evaluate_steps(
        (struct vp_evaluation){evaluator, capturer, program->steps, program->count, VP_MAX_PROCESS_STEPS},
        VP_MAX_PROCESS_STEPS_RUN);
}

static inline uint64_t vp_register_or_zero(const struct vp_registers *registers, unsigned number)
{
    return vp_register_known(registers, number) ? registers->value[number] : 0;
}

/* Sets the inputs from a vCPU's state; `pc`, `sp` and `fp` are those registers' numbers. Nothing is left over
 * from an earlier run, which may have been for another guest. */
static inline void vp_start_vcpu(struct vp_evaluator *evaluator, const struct vp_vcpu_state *state,
                                 unsigned pc, unsigned sp, unsigned fp)
{
    uint64_t *registers = evaluator->registers;
    __builtin_memset(&registers[VP_INPUTS], 0, (VP_CAPTURE_REGISTERS - VP_INPUTS) * sizeof *registers);
    __builtin_memcpy(&registers[VP_IN_CPU], state->registers.value, sizeof state->registers.value);
    registers[VP_IN_ZERO] = registers[VP_IN_TASK] = registers[VP_IN_PROCESS] = registers[VP_IN_THREAD] = 0;
    registers[VP_IN_SPACE] = vp_guest_space(state->page_root, state->paging);
    registers[VP_IN_UPPER_SPACE] = vp_guest_space(vp_vcpu_root_for(state, UINT64_MAX), state->paging);
    registers[VP_IN_PARKED_SP] = state->parked.sp;
    registers[VP_IN_FLAGS] = state->flags;
    registers[VP_IN_PC] = vp_register_or_zero(&state->registers, pc);
    registers[VP_IN_SP] = vp_register_or_zero(&state->registers, sp);
    registers[VP_IN_FP] = vp_register_or_zero(&state->registers, fp);
}

/* Runs the program, and puts its results in the snapshot, which must have been cleared. */
__attribute__((always_inline)) static inline void vp_evaluate_vcpu(struct vp_evaluator *evaluator,
                                                                   struct capturer *capturer,
                                                                   const struct vp_capture_program *program,
                                                                   struct vp_snapshot *snapshot)
{
    const uint64_t *registers = evaluator->registers;
    vp_evaluate(evaluator, capturer, program);
    snapshot->task = registers[VP_IN_TASK];
    snapshot->state.flags &= ~(uint32_t)VP_VCPU_USER;
    snapshot->state.flags |= registers[VP_IN_FLAGS] & VP_VCPU_USER;
}
