#include "host/unwinder.h"

#include "base/intern.h"

enum { SITE_BITS = 14, MAX_RULES = 1 << 14 };

/* The serial is never reused, so a site whose file is gone is never matched. */
struct site {
    uint64_t serial, offset;
    const struct vp_rule *rule;
    const char *symbol;
    uint32_t symbol_offset, symbol_size;
    uint8_t why_no_rule, unnamed;
};

struct vp_unwinder {
    pthread_mutex_t *lock;
    const struct vp_process *process;
    const struct vp_region *region; /* the last one used */
    struct vp_image *image;         /* of its file; NULL if it has none */
    bool gave_up;
    struct vp_intern rules, expressions;
    struct site sites[1 << SITE_BITS];
    struct vp_trace trace;
};

struct vp_unwinder *vp_unwinder_new(pthread_mutex_t *lock)
{
    struct vp_unwinder *unwinder = vp_new(struct vp_unwinder);
    unwinder->lock = lock;
    return unwinder;
}

static void forget_rules(struct vp_unwinder *unwinder)
{
    vp_intern_free(&unwinder->rules);
    vp_intern_free(&unwinder->expressions);
}

void vp_unwinder_free(struct vp_unwinder *unwinder)
{
    if (unwinder)
        forget_rules(unwinder);
    free(unwinder);
}

static void set_locked(const struct vp_unwinder *unwinder, bool locked)
{
    if (unwinder->lock)
        (locked ? pthread_mutex_lock : pthread_mutex_unlock)(unwinder->lock);
}

static size_t end_of_expression(struct vp_saved saved)
{
    return saved.how >= VP_RECOVER_AT_EXPRESSION ? (size_t)saved.operand + saved.length : 0;
}

/* A file's rule lasts only until its next is asked for. Thousands of places share a few dozen. */
static const struct vp_rule *keep_rule(struct vp_unwinder *unwinder, const struct vp_rule *rule)
{
    struct vp_rule copy;
    memcpy(&copy, rule, sizeof copy);
    copy.into_function = copy.to_next_rule = 0;
    size_t length = end_of_expression(rule->cfa);
    for (size_t i = 0; i < rule->saved_count; i++)
        length = VP_MAX(length, end_of_expression(rule->saved[i]));
    struct vp_intern *sets = &unwinder->expressions;
    copy.expressions = length ? vp_intern_at(sets, vp_intern(sets, rule->expressions, length, NULL)) : NULL;
    return vp_intern_at(&unwinder->rules, vp_intern(&unwinder->rules, &copy, sizeof copy, NULL));
}

static void learn(struct vp_unwinder *unwinder, uint64_t offset, struct site *site)
{
    if (unwinder->rules.keys.count >= MAX_RULES || unwinder->expressions.arena.total > VP_MIB) {
        forget_rules(unwinder);
        memset(unwinder->sites, 0, sizeof unwinder->sites);
    }
    struct vp_object *object = unwinder->region->file->object;
    struct vp_frame frame = {0};
    enum vp_stack_end why = VP_END_NO_UNWIND_INFO;
    set_locked(unwinder, true);
    const struct vp_rule *rule = vp_object_rule(object, offset, &why);
    rule = rule ? keep_rule(unwinder, rule) : NULL;
    vp_object_name(object, offset, &frame);
    set_locked(unwinder, false);
    *site =
        (struct site){unwinder->image->serial, offset,       rule,         frame.symbol, frame.symbol_offset,
                      frame.symbol_size,       (uint8_t)why, frame.unnamed};
}

/* True if a file is mapped there. */
static inline bool enter_region(struct vp_unwinder *unwinder, uint64_t address)
{
    const struct vp_region *region = unwinder->region;
    if (!region || address < region->start || address >= region->end) {
        region = unwinder->region = vp_process_region(unwinder->process, address);
        unwinder->gave_up |= region && region->doubtful;
        unwinder->image = region && region->file ? vp_object_image(region->file->object) : NULL;
    }
    return unwinder->image != NULL;
}

static inline uint64_t offset_of(const struct vp_unwinder *unwinder, uint64_t address)
{
    return address - unwinder->region->start + unwinder->region->offset;
}

/* NULL outside any file. */
static inline const struct site *site_at(struct vp_unwinder *unwinder, uint64_t address)
{
    if (!enter_region(unwinder, address))
        return NULL;
    uint64_t serial = unwinder->image->serial, offset = offset_of(unwinder, address);
    struct site *site = &unwinder->sites[(offset ^ serial << 40) * 0x9e3779b97f4a7c15u >> (64 - SITE_BITS)];
    if (site->serial != serial || site->offset != offset)
        learn(unwinder, offset, site);
    return site;
}

static const struct vp_rule *rule_at(void *context, uint64_t address, enum vp_stack_end *why)
{
    struct vp_unwinder *unwinder = context;
    const struct site *site = site_at(unwinder, address);
    const struct vp_jit *jit = unwinder->process->jit;
    *why = site                                      ? site->why_no_rule
           : !unwinder->region                       ? VP_END_NO_MAPPING
           : jit && vp_jit_lacks_frame_pointers(jit) ? VP_END_NO_FRAME_POINTER
                                                     : VP_END_NO_UNWIND_INFO;
    return site ? site->rule : NULL;
}

static bool read_code(void *context, uint64_t address, void *out, size_t count)
{
    struct vp_unwinder *unwinder = context;
    if (!enter_region(unwinder, address))
        return false;
    set_locked(unwinder, true);
    bool read = vp_object_read(unwinder->region->file->object, offset_of(unwinder, address), out, count);
    set_locked(unwinder, false);
    return read;
}

static uint64_t function_start(void *context, uint64_t address)
{
    struct vp_unwinder *unwinder = context;
    const struct site *site = site_at(unwinder, address);
    unwinder->gave_up |= !site;
    return site && site->symbol ? address - site->symbol_offset : 0;
}

/* Each frame's place depends on the last one's, and all were written by another CPU: waiting for them one by
 * one would take most of the time. */
static void prefetch(const struct vp_stack_window *stack)
{
    enum { LINE = 64, MOST = 2048 };
    for (size_t at = 0; stack && at < VP_MIN(stack->length, (size_t)MOST); at += LINE)
        __builtin_prefetch(stack->bytes + at);
}

enum vp_stack_end vp_unwinder_walk(struct vp_unwinder *unwinder, const struct vp_process *process,
                                   const struct vp_raw_sample *raw, vp_frames *frames)
{
    static const struct vp_code_ops code = {rule_at, read_code, function_start, NULL};
    struct vp_stack_window own;
    const struct vp_stack_window *stack = vp_raw_sample_stack(raw, &own);
    struct vp_trace *trace = &unwinder->trace;
    prefetch(stack);
    unwinder->process = process;
    unwinder->region = NULL;
    unwinder->gave_up = false;
    vp_unwind(&(struct vp_unwind_input){raw->user, stack, &code, unwinder, false}, trace);
    vp_vec_reserve(frames, frames->count + trace->depth);
    for (size_t i = 0; i < trace->depth; i++) {
        const struct site *site = site_at(unwinder, trace->address[i]);
        struct vp_frame *frame = &frames->at[frames->count + i];
        *frame = site ? (struct vp_frame){unwinder->image,
                                          site->symbol,
                                          site->offset,
                                          site->symbol_offset,
                                          .unnamed = site->unnamed,
                                          .symbol_size = site->symbol_size}
                      : (struct vp_frame){.address = trace->address[i]};
        frame->flags = trace->guessed[i] ? VP_FRAME_GUESSED : 0;
    }
    frames->count += unwinder->gave_up ? 0 : trace->depth;
    return trace->end;
}

const struct vp_stack_window *vp_raw_sample_stack(const struct vp_raw_sample *raw,
                                                  struct vp_stack_window *room)
{
    *room = (struct vp_stack_window){raw->user.value[vp_arch_of(raw->user.abi)->sp], raw->stack,
                                     raw->stack_length, raw->more_stack};
    return raw->stack_length == 0 && raw->more_stack ? raw->more_stack : room;
}
