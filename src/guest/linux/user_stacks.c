#include "guest/linux/user_stacks.h"

#include "guest/linux/cpu.h"

enum {
    MAIN_STACK_REACH = 128 << 20, /* the kernel keeps this much free for the main stack */
    MAIN_STACK_MARGIN = 64,       /* the outermost frame starts at the very address that the kernel notes */
    THREAD_STACK_REACH = 256 << 20,
    WORTH_CHECKING = 64 << 10,
    MAPLE_LEVELS = 8,
    MAPLE_SLOTS = 32,
    TREE_LEVELS = 64,
};

/* Go's struct g starts with its stack's bounds. Its struct m starts with the g of the thread's own stack, and
 * the other members have moved from release to release. */
enum { G_LOW = 0, G_HIGH = 8, G_M = 48, G_SAVED_SP = 56, M_WORDS = 48 };

struct vp_operand vp_write_member(struct vp_builder *b, const struct vp_thread_steps *thread,
                                  struct vp_operand structure, enum vp_field field)
{
    const struct vp_place *place = &thread->layout->of[field];
    return place->present ? vp_step_load(b, thread->kernel, vp_plus(structure, place->offset), thread->word)
                          : vp_step_variable(b, vp_constant(0));
}

/* These two set `end` to the end of the mapping that holds `address`. vma.c has the same walks, and explains
 * the trees. */
static void write_maple_search(struct vp_builder *b, const struct vp_thread_steps *thread,
                               struct vp_operand mm, struct vp_operand address, struct vp_operand end)
{
    enum { NODE_MASK = 255, TYPE_MASK = 15 << 3, LEAF = 1 << 3, WITH_GAPS = 3 << 3 };
    const struct vp_place *of = thread->layout->of;
    struct vp_operand entry = vp_write_member(b, thread, mm, VP_F_MM_MAPLE);
    VP_REPEAT (b, MAPLE_LEVELS) {
        unsigned search = vp_this_block(b);
        struct vp_operand node = vp_step_mask(b, entry, ~(uint64_t)NODE_MASK);
        struct vp_operand type = vp_step_mask(b, entry, TYPE_MASK);
        struct vp_operand pivot = vp_step_variable(b, vp_plus(node, of[VP_F_MAPLE_PIVOTS].offset));
        struct vp_operand slots = vp_step_variable(b, vp_plus(node, of[VP_F_MAPLE_SLOTS].offset));
        VP_IF (b, vp_equal(type, vp_constant(WITH_GAPS)))
            vp_step_set(b, slots, vp_plus(node, of[VP_F_MAPLE_GAP_SLOTS].offset));
        /* In both kinds of node the pivots start at the same place, and the slots follow them. */
        struct vp_operand slot = vp_step_variable(b, slots);
        VP_REPEAT (b, MAPLE_SLOTS) {
            vp_step_only_if(b, vp_below(pivot, slots));
            struct vp_operand last = vp_step_load(b, thread->kernel, pivot, thread->word);
            vp_step_only_if(b, vp_nonzero(last));
            vp_step_only_if(b, vp_below(last, address));
            vp_step_set(b, pivot, vp_plus(pivot, thread->word));
            vp_step_set(b, slot, vp_plus(slot, thread->word));
        }
        vp_step_set(b, entry, vp_step_load(b, thread->kernel, slot, thread->word));
        vp_step_only_if(b, vp_nonzero(entry));
        VP_IF (b, vp_equal(type, vp_constant(LEAF))) {
            vp_step_set(b, end, vp_write_member(b, thread, entry, VP_F_VMA_END));
            vp_step_leave(b, search);
        }
    }
}

static void write_tree_search(struct vp_builder *b, const struct vp_thread_steps *thread,
                              struct vp_operand mm, struct vp_operand address, struct vp_operand end)
{
    const struct vp_place *of = thread->layout->of;
    struct vp_operand node = vp_write_member(b, thread, mm, VP_F_MM_TREE);
    VP_REPEAT (b, TREE_LEVELS) {
        vp_step_only_if(b, vp_nonzero(node));
        struct vp_operand vma = vp_plus(node, -(int64_t)of[VP_F_VMA_TREE_NODE].offset);
        struct vp_operand vma_end = vp_write_member(b, thread, vma, VP_F_VMA_END);
        struct vp_operand child = vp_step_variable(b, vp_plus(node, of[VP_F_TREE_RIGHT].offset));
        VP_IF (b, vp_below(address, vma_end)) {
            vp_step_set(b, end, vma_end);
            vp_step_set(b, child, vp_plus(node, of[VP_F_TREE_LEFT].offset));
        }
        vp_step_set(b, node, vp_step_load(b, thread->kernel, child, thread->word));
    }
}

/* Sets `end` if `sp` is in the thread's own stack, and not in a coroutine's. The C libraries keep a thread's
 * own data at its stack's end. */
static void write_thread_end(struct vp_builder *b, const struct vp_thread_steps *thread, struct vp_operand sp,
                             struct vp_operand end)
{
    VP_BLOCK (b) {
        unsigned done = vp_this_block(b);
        struct vp_operand mm = vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_MM);
        struct vp_operand main_end = vp_write_member(b, thread, mm, VP_F_MM_STACK);
        VP_IF (b, vp_within(b, main_end, sp, vp_constant(MAIN_STACK_REACH))) {
            vp_step_set(b, end, vp_plus(main_end, MAIN_STACK_MARGIN));
            vp_step_leave(b, done);
        }
        struct vp_operand thread_pointer = vp_input(VP_IN_THREAD);
        struct vp_operand distance = vp_step_subtract(b, thread_pointer, sp);
        vp_step_only_if(b, vp_below(distance, vp_constant(THREAD_STACK_REACH)));
        VP_IF (b, vp_below(vp_constant(WORTH_CHECKING), distance)) {
            struct vp_operand mapping_end = vp_step_variable(b, vp_constant(0));
            (thread->layout->of[VP_F_MM_MAPLE].present ? write_maple_search
                                                       : write_tree_search)(b, thread, mm, sp, mapping_end);
            VP_IF (b, vp_below(mapping_end, thread_pointer))
                vp_step_leave(b, done);
        }
        vp_step_set(b, end, thread_pointer);
    }
}

static struct vp_operand user_word(struct vp_builder *b, const struct vp_thread_steps *thread,
                                   struct vp_operand structure, int offset)
{
    return vp_step_load(b, thread->user, vp_plus(structure, offset), sizeof(uint64_t));
}

/* A load that faults is slow, so most values that are no pointers are ruled out first. */
static void only_if_pointer(struct vp_builder *b, struct vp_operand value)
{
    vp_step_only_if(b, vp_below(vp_constant(VP_CAPTURE_PAGE), value));
    vp_step_only_if(b, vp_zero(vp_step_mask(b, value, UINT64_C(1) << 63 | 7)));
}

struct stack {
    struct vp_operand sp, end; /* variables; 0 if not known */
};

/* A thread that is on its own stack may work for a goroutine: the other g among its m's members that points
 * back to that m. */
static void write_goroutine_served(struct vp_builder *b, const struct vp_thread_steps *thread,
                                   struct vp_operand m, struct stack served)
{
    struct vp_operand member = vp_step_variable(b, m);
    VP_REPEAT (b, M_WORDS) {
        unsigned search = vp_this_block(b);
        vp_step_set(b, member, vp_plus(member, sizeof(uint64_t)));
        VP_BLOCK (b) {
            struct vp_operand g = user_word(b, thread, member, 0);
            only_if_pointer(b, g);
            vp_step_only_if(b, vp_equal(user_word(b, thread, g, G_M), m));
            vp_step_only_if(b, vp_differ(g, user_word(b, thread, m, 0)));
            struct vp_operand sp = user_word(b, thread, g, G_SAVED_SP),
                              high = user_word(b, thread, g, G_HIGH);
            vp_step_only_if(b, vp_below(user_word(b, thread, g, G_LOW), vp_plus(sp, 1)));
            vp_step_only_if(b, vp_below(sp, high));
            vp_step_set(b, served.sp, sp);
            vp_step_set(b, served.end, high);
            vp_step_leave(b, search);
        }
    }
}

/* Does nothing unless this is a Go program. Leaves the block `on_goroutine` if the thread is on one's stack.
 */
static void write_go_stacks(struct vp_builder *b, const struct vp_thread_steps *thread, struct stack own,
                            struct stack other, unsigned on_goroutine)
{
    VP_BLOCK (b) {
        unsigned done = vp_this_block(b);
        struct vp_operand g = thread->cpu->write_goroutine(b, thread);
        only_if_pointer(b, g);
        struct vp_operand m = user_word(b, thread, g, G_M);
        only_if_pointer(b, m);
        struct vp_operand thread_g = user_word(b, thread, m, 0);
        only_if_pointer(b, thread_g);
        vp_step_only_if(b, vp_equal(user_word(b, thread, thread_g, G_M), m));
        struct vp_operand low = user_word(b, thread, g, G_LOW), high = user_word(b, thread, g, G_HIGH);
        vp_step_only_if(b, vp_below(low, high));
        VP_IF (b, vp_below(own.sp, high)) {
            vp_step_only_if(b, vp_below(low, vp_plus(own.sp, 1)));
            vp_step_set(b, own.end, high);
            vp_step_only_if(b, vp_differ(g, thread_g));
            vp_step_leave(b, on_goroutine);
        }
        VP_IF (b, vp_equal(g, thread_g)) {
            write_goroutine_served(b, thread, m, other);
            vp_step_leave(b, done);
        }
        /* To call the vDSO, Go changes stacks and leaves g as it is, with no saved stack pointer. */
        vp_step_set(b, other.sp, low);
        vp_step_set(b, other.end, high);
        vp_step_only_if(b, vp_below(vp_plus(low, thread->limits.most), high));
        vp_step_set(b, other.sp, vp_plus(high, -(int64_t)thread->limits.most));
    }
}

/* If `sp` is in the alternate signal stack: copies that, sets `sp` to the stack pointer that was interrupted,
 * and leaves the block. It leaves `done` if there is no such stack pointer. */
static void write_signal_stack(struct vp_builder *b, const struct vp_thread_steps *thread,
                               struct vp_operand sp, struct vp_operand size, unsigned done)
{
    unsigned block = vp_this_block(b);
    struct vp_operand start = vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_SIGNAL_STACK);
    VP_IF (b, vp_within(b, sp, start, size)) {
        struct vp_operand end = vp_step_add(b, start, size);
        vp_write_stack(b, &thread->limits, thread->user, sp, end);
        vp_step_set(b, sp, thread->cpu->write_interrupted_sp(b, thread, end));
        VP_IF (b, vp_zero(sp))
            vp_step_leave(b, done);
        vp_step_leave(b, block);
    }
}

void vp_write_user_stacks(struct vp_builder *b, const struct vp_thread_steps *thread, struct vp_operand sp)
{
    struct vp_operand zero = vp_constant(0);
    VP_BLOCK (b) {
        vp_step_set(b, vp_input(VP_IN_THREAD), thread->cpu->write_thread_pointer(b, thread));
        struct stack own = {sp, vp_step_variable(b, zero)};
        struct stack other = {vp_step_variable(b, zero), vp_step_variable(b, zero)};
        unsigned done = vp_this_block(b);
        VP_BLOCK (b) {
            unsigned found = vp_this_block(b);
            struct vp_operand size =
                vp_write_member(b, thread, vp_input(VP_IN_TASK), VP_F_TASK_SIGNAL_STACK_SIZE);
            /* Go gives each of its threads a signal stack, so most other programs are spared these steps. */
            VP_IF (b, vp_nonzero(size)) {
                write_signal_stack(b, thread, sp, size, done);
                write_go_stacks(b, thread, own, other, found);
            }
            write_thread_end(b, thread, sp, own.end);
        }
        VP_IF (b, vp_nonzero(own.end))
            vp_write_stack(b, &thread->limits, thread->user, sp, own.end);
        VP_IF (b, vp_zero(own.end))
            vp_write_endless_stack(b, &thread->limits, thread->user, sp);
        VP_IF (b, vp_nonzero(other.sp))
            vp_write_stack(b, &thread->limits, thread->user, other.sp, other.end);
    }
}
