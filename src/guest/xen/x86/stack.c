#include "guest/xen/stack.h"

#include <string.h>

#include "base/cursor.h"
#include "base/text.h"
#include "unwind/x86/registers.h"

enum { MAX_DEPTH = 64, MAX_SEARCHED_CODE = 4096, FUNCTIONS_TRIED = 256, XEN_CS = 0xe008 };
enum { ROOT_FRAME = 128 }; /* the idle loop and its like are jumped to, on an empty stack */
/* In the registers that an interrupt saves, from the frame pointer's slot. */
enum { SAVED_PC = 96, SAVED_CS = 104 };

bool vp_xen_has_frame_pointers(const struct vp_hypervisor_image *names, const struct vp_space *space)
{
    static const uint8_t prologue[] = {0x55, 0x48, 0x89, 0xe5}; /* push %rbp; mov %rsp, %rbp */
    unsigned tried = 0, found = 0;
    const struct vp_symbol *table = names->symbols.table.at;
    for (size_t i = 0; i < names->symbols.table.count && tried < FUNCTIONS_TRIED; i += 4) {
        uint8_t code[32];
        if (table[i].size < 2 * sizeof code || !vp_space_read(space, table[i].address, code, sizeof code))
            continue;
        tried++;
        found += memmem(code, sizeof code, prologue, sizeof prologue) != NULL;
    }
    return found > tried / 3;
}

static bool jumps_to(const struct vp_xen_walk *walk, const struct vp_symbol *from, uint64_t target)
{
    uint8_t code[MAX_SEARCHED_CODE];
    size_t length = vp_space_copy(walk->space, from->address, code, VP_MIN((size_t)from->size, sizeof code));
    for (size_t i = 0; i + 5 <= length; i++)
        if (code[i] == 0xe9 &&
            from->address + i + 5 + (uint64_t)vp_sign_extend(vp_load(code + i + 1, 4), 32) == target)
            return true;
    return false;
}

enum fit { NO_CALL, CALLS_ANOTHER, CALLS_ANY, CALLS_US };

/* Could the code before `address` have led to `callee`? */
static enum fit fit_of(const struct vp_xen_walk *walk, uint64_t address, const struct vp_symbol *callee)
{
    uint8_t code[VP_CALL_BYTES];
    int64_t displacement = 0;
    if (!vp_symbols_find(&walk->names->symbols, address - 1) ||
        !vp_space_read(walk->space, address - sizeof code, code, sizeof code))
        return NO_CALL;
    enum vp_call call = vp_arch_of(VP_ABI_X86_64)->call_before(code, &displacement);
    if (call != VP_CALL_DIRECT)
        return call == VP_CALL_INDIRECT ? CALLS_ANY : NO_CALL;
    const struct vp_symbol *target = vp_symbols_find(&walk->names->symbols, address + (uint64_t)displacement);
    if (!target)
        return NO_CALL;
    if (callee && (target == callee || jumps_to(walk, target, callee->address)))
        return CALLS_US;
    return vp_starts_with(target->name, "__x86_indirect_thunk") ? CALLS_ANY : CALLS_ANOTHER;
}

static const struct vp_symbol *add_frame(const struct vp_xen_walk *walk, uint64_t address, uint8_t flags,
                                         vp_frames *frames)
{
    struct vp_frame frame = vp_hypervisor_frame(walk->names, address, 0);
    frame.flags = flags;
    vp_vec_push(frames, frame);
    return vp_symbols_find(&walk->names->symbols, address);
}

/* The first slot from `from` on whose word fits so well; 0 if there is none. */
static uint64_t find_slot(const struct vp_xen_walk *walk, uint64_t from, const struct vp_symbol *callee,
                          enum fit wanted)
{
    uint64_t word;
    for (uint64_t slot = from; slot < walk->end && vp_stack_read(walk->stack, slot, 8, &word); slot += 8)
        if (fit_of(walk, word, callee) == wanted)
            return slot;
    return 0;
}

/* A stack is littered with the return addresses of calls that are over. Only those are taken whose call can
 * have led to the frame below. */
static enum vp_stack_end scan(const struct vp_xen_walk *walk, uint64_t sp, const struct vp_symbol *callee,
                              vp_frames *frames)
{
    for (size_t depth = 1; depth < MAX_DEPTH; depth++) {
        uint64_t slot = find_slot(walk, sp, callee, CALLS_US), word = 0;
        if (!slot)
            slot = find_slot(walk, sp, callee, CALLS_ANY);
        if (!slot) /* the outermost call is the entry code's, whatever is missing in between */
            slot = find_slot(walk, VP_MAX(sp, walk->end - 8), callee, CALLS_ANOTHER);
        if (!slot)
            return sp + ROOT_FRAME >= walk->end ? VP_END_COMPLETE : VP_END_NO_UNWIND_INFO;
        vp_stack_read(walk->stack, slot, 8, &word);
        callee = add_frame(walk, word - 1, VP_FRAME_GUESSED, frames);
        sp = slot + 8;
    }
    return VP_END_TOO_DEEP;
}

/* The entry code inverts a frame pointer that points into saved registers. */
static enum vp_stack_end follow(const struct vp_xen_walk *walk, uint64_t sp, uint64_t bp,
                                const struct vp_symbol *leaf, vp_frames *frames)
{
    uint64_t word, cs;
    bool has_frame = vp_stack_read(walk->stack, bp + 8, 8, &word) && fit_of(walk, word, leaf) == CALLS_US;
    for (uint64_t slot = sp; !has_frame && slot <= sp + 8 && slot != bp + 8; slot += 8) {
        has_frame = vp_stack_read(walk->stack, slot, 8, &word) && fit_of(walk, word, leaf) == CALLS_US;
        if (has_frame) /* a prologue, an epilogue, or a function that has neither */
            add_frame(walk, word - 1, 0, frames);
    }
    for (size_t depth = 2; depth < MAX_DEPTH; depth++) {
        bool interrupted = !vp_is_xen_address(bp);
        uint64_t slot = interrupted ? ~bp : bp;
        if (sp >= walk->end || (slot >= walk->end && slot <= (walk->end | (VP_XEN_STACK - 1))))
            return VP_END_COMPLETE;
        if (slot < sp || !vp_stack_read(walk->stack, slot, 8, &bp) ||
            !vp_stack_read(walk->stack, slot + (interrupted ? SAVED_PC : 8), 8, &word))
            return sp + ROOT_FRAME >= walk->end ? VP_END_COMPLETE : VP_END_NO_UNWIND_INFO;
        if (interrupted ? !vp_stack_read(walk->stack, slot + SAVED_CS, 8, &cs) || (uint16_t)cs != XEN_CS
                        : fit_of(walk, word, NULL) == NO_CALL)
            return VP_END_BAD_FRAME;
        add_frame(walk, word - !interrupted, 0, frames);
        sp = slot + 16;
    }
    return VP_END_TOO_DEEP;
}

enum vp_stack_end vp_xen_unwind(const struct vp_xen_walk *walk, const struct vp_registers *registers,
                                vp_frames *frames)
{
    const struct vp_symbol *leaf = add_frame(walk, registers->value[VP_RIP], 0, frames);
    uint64_t sp = registers->value[VP_RSP], word;
    /* On the way in or out, the stack pointer is the domain's, or among its saved registers. */
    if (!vp_is_xen_address(sp) || (sp >= walk->end && sp <= (walk->end | (VP_XEN_STACK - 1)) + 1))
        return VP_END_COMPLETE;
    if (!vp_stack_read(walk->stack, sp, 8, &word))
        return VP_END_COPY_TOO_SHORT;
    return walk->frame_pointers ? follow(walk, sp, registers->value[VP_RBP], leaf, frames)
                                : scan(walk, sp, leaf, frames);
}
