#include "process/walk.h"

#include "process/instance.h"

enum { PROLOGUE_BYTES = 128 }; /* runtimes put checks before the push */

struct vp_walker {
    struct vp_sites *sites;
    struct vp_image anonymous;
    struct vp_rule exact_rule;
    struct vp_trace trace;

    /* Of the walk at hand: */
    struct vp_address_space *space;
    const struct vp_arch *arch;
    struct vp_region *region; /* the last one used */
    bool ahead, gave_up;
    struct vp_place_in_file wanted;

    /* For a process with a runtime: */
    struct vp_instance *instance;
    struct vp_runtime_sample sample;
    struct vp_registers *registers;
    VP_VEC(struct vp_native_frame) native;
};

struct vp_walker *vp_walker_new(struct vp_sites *sites)
{
    struct vp_walker *walker = vp_new(struct vp_walker);
    walker->sites = sites;
    walker->anonymous = vp_image_new("[anon]", VP_IMAGE_GENERATED);
    return walker;
}

void vp_walker_free(struct vp_walker *walker)
{
    if (!walker)
        return;
    vp_vec_free(&walker->sample.added);
    vp_vec_free(&walker->native);
    free(walker->registers);
    free(walker);
}

static void begin(struct vp_walker *walker, struct vp_address_space *space, bool ahead)
{
    walker->space = space;
    walker->arch = NULL;
    walker->region = NULL;
    walker->ahead = ahead;
    walker->gave_up = false;
    walker->wanted.file = NULL;
}

/* Makes the address's region the walker's. Its `file` is NULL if the address is in none. */
static inline struct vp_place_in_file place_of(struct vp_walker *walker, uint64_t address,
                                               enum vp_asked asked)
{
    struct vp_region *region = walker->region;
    if (!region || address < region->start || address >= region->end)
        region = walker->region = walker->space->ops->region_at(walker->space, address);
    if (region && region->doubtful && walker->ahead)
        walker->gave_up = true;
    else if (region && region->doubtful)
        vp_region_check(region, walker->space, address, true);
    if (!region || region->doubtful)
        return (struct vp_place_in_file){0};
    return (struct vp_place_in_file){region->file, address - region->start + region->offset, asked};
}

static const struct vp_cached_site *learn_site(struct vp_walker *walker, struct vp_place_in_file place)
{
    if (walker->ahead) {
        walker->gave_up = true;
        walker->wanted = place;
        return NULL;
    }
    vp_sites_learn(walker->sites, &place, 1);
    return vp_sites_slot(walker->sites, place);
}

/* NULL outside any file, and once the walk has given up. */
__attribute__((always_inline)) static inline const struct vp_cached_site *
site_at(struct vp_walker *walker, uint64_t address, enum vp_asked asked)
{
    struct vp_place_in_file place = place_of(walker, address, asked);
    if (!place.file || walker->gave_up)
        return NULL;
    const struct vp_cached_site *site = vp_sites_find(walker->sites, place);
    return site ? site : learn_site(walker, place);
}

static struct vp_jit *jit_of(const struct vp_walker *walker)
{
    return walker->space->ops->jit ? walker->space->ops->jit(walker->space) : NULL;
}

static enum vp_frame_pointers frame_pointers(const struct vp_walker *walker)
{
    const struct vp_jit *jit = walker->region ? jit_of(walker) : NULL;
    return jit ? vp_jit_generator(jit)->frame_pointers : VP_FRAME_POINTERS_KEPT;
}

static bool name_by_range(const struct vp_walker *walker, uint64_t address, struct vp_frame *frame)
{
    return walker->space->ops->name && walker->space->ops->name(walker->space, address, frame);
}

/* For an address in no file, just after place_of. */
static struct vp_frame frame_outside_files(struct vp_walker *walker, uint64_t address)
{
    const struct vp_address_space *space = walker->space;
    struct vp_frame frame = {.address = address};
    if (name_by_range(walker, address, &frame))
        return frame;
    struct vp_jit *jit = walker->region ? jit_of(walker) : NULL;
    if (jit)
        vp_jit_name(jit, space->tid, space->time, &frame);
    else if (walker->region)
        frame.image = &walker->anonymous;
    if (!frame.symbol)
        frame.unnamed = walker->region   ? VP_UNNAMED_ANONYMOUS_CODE
                        : space->corrupt ? VP_UNNAMED_GUEST_CORRUPT
                                         : VP_UNNAMED_NO_MAPPING;
    return frame;
}

static uint64_t function_start(void *context, uint64_t address)
{
    struct vp_walker *walker = context;
    const struct vp_cached_site *cached = site_at(walker, address, VP_ASKED_NAME);
    if (cached)
        return cached->site.symbol ? address - cached->site.symbol_offset : 0;
    walker->gave_up |= walker->ahead;
    struct vp_frame frame = walker->ahead ? (struct vp_frame){0} : frame_outside_files(walker, address);
    return frame.symbol ? address - frame.symbol_offset : 0;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    struct vp_address_space *space = context;
    return space->ops->read(space, address, out, count);
}

/* For generated code, just after place_of. */
static const struct vp_rule *derive_rule(struct vp_walker *walker, uint64_t address, bool is_call)
{
    struct vp_address_space *space = walker->space;
    struct vp_jit *jit = walker->region && !walker->region->file && space->ops->read ? jit_of(walker) : NULL;
    uint64_t start = jit ? function_start(walker, address) : 0;
    return jit && !walker->gave_up
               ? vp_generated_rule(vp_jit_rules(jit),
                                   &(struct vp_generated_site){walker->arch, read_memory, space, space->time,
                                                               address, start, is_call})
               : NULL;
}

static bool is_code(void *context, uint64_t address)
{
    struct vp_walker *walker = context;
    const struct vp_region *region = walker->region;
    return (region && address >= region->start && address < region->end) ||
           walker->space->ops->region_at(walker->space, address);
}

static const struct vp_rule *rule_at(void *context, uint64_t address, bool is_call, enum vp_stack_end *why)
{
    struct vp_walker *walker = context;
    const struct vp_cached_site *cached =
        site_at(walker, address, is_call ? VP_ASKED_RULE_OF_CALL : VP_ASKED_RULE);
    if (!cached) {
        bool has_code = walker->region || name_by_range(walker, address, &(struct vp_frame){0});
        *why = !has_code || walker->gave_up                          ? VP_END_NO_MAPPING
               : frame_pointers(walker) == VP_FRAME_POINTERS_OMITTED ? VP_END_NO_FRAME_POINTER
                                                                     : VP_END_NO_UNWIND_INFO;
        return derive_rule(walker, address, is_call);
    }
    *why = cached->site.why_no_rule;
    if (!cached->site.rule || !walker->space->pc_lags)
        return cached->site.rule;
    walker->exact_rule = *cached->site.rule;
    walker->exact_rule.into_function = cached->into_function;
    walker->exact_rule.to_next_rule = cached->to_next_rule;
    return &walker->exact_rule;
}

static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    struct vp_walker *walker = context;
    struct vp_place_in_file place = place_of(walker, address, VP_ASKED_NAME);
    /* Reading a file that is parsed here may change it. */
    walker->gave_up |= walker->ahead && place.file && place.file->object;
    return place.file && !walker->gave_up && vp_file_read(place.file, place.offset, out, count);
}

/* Has the function made a frame by that instruction, and is it not returning? */
static bool is_within_frame(struct vp_walker *walker, uint64_t address)
{
    struct vp_address_space *space = walker->space;
    bool in_file = place_of(walker, address, VP_ASKED_NAME).file;
    bool (*read)(void *, uint64_t, void *, size_t) = in_file ? read_code : read_memory;
    void *context = in_file ? (void *)walker : space;
    uint64_t start = walker->arch && (in_file || space->ops->read) ? function_start(walker, address) : 0;
    uint8_t code[PROLOGUE_BYTES], instruction[VP_RETURN_BYTES];
    size_t count = (size_t)VP_MIN(address - start, (uint64_t)sizeof code);
    return start && read(context, start, code, count) && walker->arch->makes_frame(code, count) &&
           read(context, address, instruction, sizeof instruction) && !walker->arch->is_return(instruction);
}

static bool is_of_unknown_generator(struct vp_walker *walker, uint64_t address)
{
    return !place_of(walker, address, VP_ASKED_NAME).file &&
           frame_pointers(walker) == VP_FRAME_POINTERS_UNKNOWN;
}

/* Runtimes that name their code for profilers also keep frame pointers for them. Of other code nothing is
 * known. */
static bool may_lack_frame(void *context, uint64_t address, enum vp_stack_end *why)
{
    struct vp_walker *walker = context;
    bool is_unknown = is_of_unknown_generator(walker, address);
    struct vp_jit *jit = walker->region && !walker->region->file ? jit_of(walker) : NULL;
    bool is_in_file = walker->region && walker->region->file;
    is_unknown |= jit ? !walker->instance && !vp_jit_has_names(jit) : is_in_file;
    if (!is_unknown || is_within_frame(walker, address))
        return false;
    *why = is_in_file ? *why : VP_END_NO_FRAME_POINTER; /* a file has said why it has no rule */
    return true;
}

static bool step_in_runtime(void *context, const struct vp_registers *frame, bool interrupted,
                            struct vp_registers *caller, enum vp_stack_end *end)
{
    struct vp_walker *walker = context;
    const struct vp_file *file =
        place_of(walker, frame->value[walker->arch->pc] - !interrupted, VP_ASKED_NAME).file;
    walker->sample.in_own_file = file == vp_instance_file(walker->instance);
    return walker->region && (!file || walker->sample.in_own_file) &&
           vp_instance_step(walker->instance, &walker->sample, frame, interrupted, caller, end);
}

/* Just after site_at. */
static inline struct vp_frame frame_in_file(const struct vp_walker *walker,
                                            const struct vp_cached_site *cached)
{
    const struct vp_site *site = &cached->site;
    return (struct vp_frame){&walker->region->file->image,
                             site->symbol,
                             cached->offset,
                             site->symbol_offset,
                             .flags = !site->symbol && site->symbol_size > 0 ? VP_FRAME_HAS_START : 0,
                             .unnamed = site->unnamed,
                             .symbol_size = site->symbol_size};
}

static inline unsigned flags_of(const struct vp_trace *trace, size_t number)
{
    static const uint8_t flags[] = {
        [VP_FOUND_BY_GUESS] = VP_FRAME_GUESSED, [VP_FOUND_BY_CODE] = VP_FRAME_RECOVERED};
    return flags[trace->found[number]];
}

static inline void push(const struct vp_walker *walker, struct vp_frame frame, unsigned flags,
                        vp_frames *frames)
{
    frame.machine = walker->space->machine;
    frame.mode = walker->space->mode;
    frame.flags |= (uint8_t)flags;
    vp_vec_push(frames, frame);
}

__attribute__((always_inline)) static inline void append(struct vp_walker *walker, uint64_t address,
                                                         unsigned flags, vp_frames *frames)
{
    const struct vp_cached_site *cached = site_at(walker, address, VP_ASKED_NAME);
    struct vp_frame frame = {.address = address};
    if (cached) {
        frame = frame_in_file(walker, cached);
    } else if (!walker->ahead) {
        frame = frame_outside_files(walker, address);
        struct vp_jit *jit = walker->region ? jit_of(walker) : NULL;
        if (jit)
            vp_jit_sampled(jit, &frame, walker->space->time);
    }
    push(walker, frame, flags, frames);
}

static void list_native_frames(struct vp_walker *walker)
{
    const struct vp_trace *trace = &walker->trace;
    walker->native.count = 0;
    for (size_t i = 0; i < trace->depth; i++) {
        const struct vp_cached_site *cached = site_at(walker, trace->address[i], VP_ASKED_NAME);
        vp_vec_push(&walker->native,
                    (struct vp_native_frame){cached ? frame_in_file(walker, cached)
                                                    : (struct vp_frame){.address = trace->address[i]},
                                             trace->address[i], &trace->registers[i],
                                             .own = cached && walker->region->file ==
                                                                  vp_instance_file(walker->instance)});
    }
    walker->sample.native = walker->native.at;
    walker->sample.depth = trace->depth;
    walker->sample.whole = trace->end == VP_END_COMPLETE;
}

static void append_native(struct vp_walker *walker, size_t number, vp_frames *frames)
{
    const struct vp_native_frame *native = &walker->native.at[number];
    if (native->frame.image)
        push(walker, native->frame, flags_of(&walker->trace, number), frames);
    else
        append(walker, native->address, flags_of(&walker->trace, number), frames);
    frames->at[frames->count - 1].flags |= native->fate == VP_HIDDEN ? VP_FRAME_DISPATCH : 0;
}

/* A hidden frame counts as called by the functions that it runs, so that it keeps its own samples. */
static void append_with_functions(struct vp_walker *walker, vp_frames *frames)
{
    const struct vp_runtime_sample *sample = &walker->sample;
    size_t next = 0;
    for (size_t i = 0; i <= sample->depth; i++) {
        size_t first = next;
        bool is_there = i < sample->depth;
        if (is_there && sample->native[i].fate == VP_HIDDEN)
            append_native(walker, i, frames);
        for (; next < sample->added.count && sample->added.at[next].native <= i; next++)
            push(walker, sample->added.at[next].frame, 0, frames);
        if (is_there &&
            (sample->native[i].fate == VP_KEPT || (sample->native[i].fate == VP_REPLACED && next == first)))
            append_native(walker, i, frames);
    }
}

static enum vp_stack_end walk(struct vp_walker *walker, const struct vp_registers *registers,
                              const struct vp_stack_window *stack, vp_frames *frames)
{
    /* Each frame's place depends on the last one's, and all were written by another CPU. Waiting for the
     * cache lines one by one would take most of the time. */
    enum { LINE = 64, PREFETCHED = 2048 };
    for (size_t at = 0; stack && at < VP_MIN(stack->length, (size_t)PREFETCHED); at += LINE)
        __builtin_prefetch(stack->bytes + at);

    struct vp_address_space *space = walker->space;
    struct vp_instance *instance = walker->instance =
        !walker->ahead && space->ops->instance ? space->ops->instance(space) : NULL;
    struct vp_code_ops code = {
        rule_at, read_code, function_start, may_lack_frame, instance ? step_in_runtime : NULL, is_code};
    struct vp_trace *trace = &walker->trace;
    walker->arch = vp_arch_of(registers->abi);
    if (instance && !walker->registers)
        walker->registers = vp_alloc(VP_MAX_DEPTH, sizeof *walker->registers);
    trace->registers = instance ? walker->registers : NULL;
    if (instance)
        vp_instance_begin(instance, space, stack, &walker->sample);
    vp_unwind(&(struct vp_unwind_input){*registers, stack, &code, walker, space->pc_lags}, trace);

    enum vp_stack_end end = VP_END_COMPLETE;
    if (instance) {
        list_native_frames(walker);
        end = vp_instance_name(instance, &walker->sample);
    }
    if (instance && !vp_end_lacks_runtime_frames(end))
        append_with_functions(walker, frames);
    else
        for (size_t i = 0; i < trace->depth && !walker->gave_up; i++)
            append(walker, trace->address[i], flags_of(trace, i), frames);
    return trace->end == VP_END_COMPLETE ? end : trace->end;
}

enum vp_stack_end vp_walk_stack(struct vp_walker *walker, struct vp_address_space *space,
                                const struct vp_registers *registers, const struct vp_stack_window *stack,
                                vp_frames *frames)
{
    begin(walker, space, false);
    return walk(walker, registers, stack, frames);
}

void vp_walk_leaf(struct vp_walker *walker, struct vp_address_space *space, uint64_t address,
                  vp_frames *frames)
{
    begin(walker, space, false);
    append(walker, address, 0, frames);
}

/* Frame pointers skip the caller of a function that has not saved its return address. 0 if it has. */
static uint64_t caller_in_link_register(struct vp_walker *walker, uint64_t pc, uint64_t link)
{
    const struct vp_cached_site *cached = site_at(walker, pc, VP_ASKED_RULE);
    const struct vp_arch *arch = cached && cached->site.rule ? vp_arch_of(walker->region->file->abi) : NULL;
    const struct vp_saved *saved = arch ? vp_rule_saved(cached->site.rule, arch->pc) : NULL;
    if (!saved || saved->how != VP_RECOVER_IN_REGISTER || saved->operand != (int32_t)arch->link)
        return 0;
    uint64_t bare;
    for (size_t i = 0; vp_nth_bare_address(arch, i, link, &bare); i++)
        if (walker->space->ops->region_at(walker->space, bare - 1))
            return bare;
    return 0;
}

enum vp_stack_end vp_walk_chain(struct vp_walker *walker, struct vp_address_space *space, uint64_t pc,
                                uint64_t link, const uint64_t *returns, size_t count, vp_frames *frames)
{
    vp_walk_leaf(walker, space, pc, frames);
    uint64_t skipped = link ? caller_in_link_register(walker, pc, link) : 0;
    if (skipped)
        append(walker, pc = skipped - 1, VP_FRAME_GUESSED, frames);
    for (size_t i = 0; i < count; pc = returns[i++] - 1) {
        if (!space->ops->region_at(space, returns[i] - 1))
            return VP_END_NO_MAPPING;
        if (is_of_unknown_generator(walker, pc))
            return VP_END_NO_FRAME_POINTER;
        append(walker, returns[i] - 1, VP_FRAME_GUESSED, frames);
    }
    return VP_END_COMPLETE;
}

struct vp_unwound vp_walk_ahead(struct vp_walker *walker, struct vp_address_space *space, uint64_t pc,
                                const struct vp_registers *registers, const struct vp_stack_window *stack,
                                vp_frames *frames)
{
    size_t first = frames->count;
    enum vp_stack_end end = VP_END_NO_USER_STATE;
    begin(walker, space, true);
    if (registers)
        end = walk(walker, registers, stack, frames);
    else
        append(walker, pc, 0, frames);
    frames->count = walker->gave_up ? first : frames->count;
    return (struct vp_unwound){NULL, frames->count - first, end, walker->wanted};
}

enum vp_stack_end vp_walk_finish(struct vp_walker *walker, struct vp_address_space *space,
                                 const struct vp_unwound *unwound, vp_frames *frames)
{
    begin(walker, space, false);
    for (const struct vp_frame *frame = unwound->frames; frame < unwound->frames + unwound->depth; frame++) {
        if (frame->image)
            vp_vec_push(frames, *frame);
        else
            append(walker, frame->address, frame->flags, frames);
    }
    return unwound->end;
}
