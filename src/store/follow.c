#include "store/follow.h"

#include "base/arena.h"
#include "base/hash.h"
#include "store/decoder.h"

struct link {
    uint32_t parent, frame;
};

struct vp_follower {
    struct vp_follow_ops ops;
    void *context;
    uint64_t serial;
    struct vp_decoder decoder;
    VP_VEC(struct vp_frame) trace;
    /* Goes with the next sample, if that has this leaf. */
    struct vp_buffer code;
    uint32_t code_frame, code_abi;
    /* This segment's definitions. */
    struct vp_arena arena;
    VP_VEC(const struct vp_image *) images;
    VP_VEC(struct vp_frame) functions;
    VP_VEC(struct vp_frame) frames;
    VP_VEC(struct link) stacks;
    VP_VEC(struct vp_task) tasks;
};

static void start_segment(void *context)
{
    struct vp_follower *follower = context;
    vp_arena_free(&follower->arena);
    follower->images.count = follower->functions.count = follower->frames.count = 0;
    follower->stacks.count = follower->tasks.count = 0;
    follower->code_frame = 0;
}

static void add_image(struct vp_follower *follower, struct vp_image image)
{
    /* A late name must reach the frames of earlier segments too. */
    if (!follower->ops.keeps_serials)
        image.serial =
            image.kind == VP_IMAGE_GENERATED
                ? vp_hash_mix(vp_hash_mix(vp_hash_seed, follower->serial), image.serial) | UINT64_C(1) << 63
                : vp_image_serial();
    image.path = vp_arena_string(&follower->arena, image.path);
    vp_vec_push(&follower->images, vp_arena_copy(&follower->arena, &image, sizeof image));
}

static void add_function(struct vp_follower *follower, uint32_t image, struct vp_frame start)
{
    start.image = image ? follower->images.at[image - 1] : NULL;
    start.symbol = start.symbol ? vp_arena_string(&follower->arena, start.symbol) : NULL;
    vp_vec_push(&follower->functions, start);
}

static void add_frame(struct vp_follower *follower, uint32_t function, uint32_t offset)
{
    struct vp_frame frame = follower->functions.at[function - 1];
    frame.address += offset;
    frame.symbol_offset = vp_frame_has_start(&frame) ? offset : 0;
    vp_vec_push(&follower->frames, frame);
}

static void add_task(struct vp_follower *follower, struct vp_task task)
{
    task.process = vp_arena_string(&follower->arena, task.process);
    task.thread = vp_arena_string(&follower->arena, task.thread);
    task.cgroup = vp_arena_string(&follower->arena, task.cgroup);
    vp_vec_push(&follower->tasks, task);
}

static void deliver_sample(struct vp_follower *follower, const struct vp_stored_sample *stored)
{
    follower->trace.count = 0;
    for (uint32_t stack = stored->stack; stack; stack = follower->stacks.at[stack - 1].parent)
        vp_vec_push(&follower->trace, follower->frames.at[follower->stacks.at[stack - 1].frame - 1]);
    struct vp_sample sample = {
        .time = stored->time,
        .weight = stored->weight,
        .machine = stored->machine,
        .cpu = stored->cpu,
        .event = stored->event,
        .mode = stored->mode,
        .end = stored->end,
        .task = follower->tasks.at[stored->task - 1],
        .frames = follower->trace.at,
        .depth = follower->trace.count,
        .wait = stored->wait,
    };
    if (follower->code_frame == follower->stacks.at[stored->stack - 1].frame)
        sample.code =
            (struct vp_code_copy){follower->code.at, (uint32_t)follower->code.count, follower->code_abi};
    follower->code_frame = 0;
    follower->ops.sample(follower->context, &sample);
}

static void deliver_late_name(struct vp_follower *follower, uint32_t image, struct vp_late_name name)
{
    name.image = follower->images.at[image - 1];
    follower->ops.late_name(follower->context, &name);
}

static void deliver(struct vp_follower *follower, const struct vp_record *record)
{
    const struct vp_follow_ops *ops = &follower->ops;
    if (record->tag == VP_TAG_SAMPLE && ops->sample)
        deliver_sample(follower, &record->sample);
    else if (record->tag == VP_TAG_MACHINE && ops->machine)
        ops->machine(follower->context, record->machine.number, &record->machine.facts);
    else if (record->tag == VP_TAG_COUNTER && ops->counter)
        ops->counter(follower->context, record->counter.number, &record->counter.facts);
    else if (record->tag == VP_TAG_LOST && ops->lost)
        ops->lost(follower->context, &record->lost);
    else if (record->tag == VP_TAG_NOTE && ops->note)
        ops->note(follower->context, &record->note);
    else if (record->tag == VP_TAG_COST && ops->cost)
        ops->cost(follower->context, &record->cost);
    else if (record->tag == VP_TAG_LATE_NAME && ops->late_name)
        deliver_late_name(follower, record->late_name.image, record->late_name.facts);
    else if (record->tag == VP_TAG_CLOCK && ops->clock)
        ops->clock(follower->context, record->clock.token, record->clock.own_time);
}

static void take_record(void *context, const struct vp_record *record)
{
    struct vp_follower *follower = context;
    switch (record->tag) {
    case VP_TAG_IMAGE:
        add_image(follower, record->image);
        break;
    case VP_TAG_FUNCTION:
        add_function(follower, record->function.image, record->function.start);
        break;
    case VP_TAG_FRAME:
        add_frame(follower, record->frame.function, record->frame.offset);
        break;
    case VP_TAG_STACKS:
        vp_vec_push(&follower->stacks, (struct link){record->stack.parent, record->stack.frame});
        break;
    case VP_TAG_TASK:
        add_task(follower, record->task);
        break;
    case VP_TAG_CODE:
        follower->code.count = 0;
        vp_buffer_put(&follower->code, record->code.copy.bytes, record->code.copy.length);
        follower->code_frame = record->code.frame;
        follower->code_abi = record->code.copy.abi;
        break;
    default:
        deliver(follower, record);
    }
}

struct vp_follower *vp_follower_new(const struct vp_follow_ops *ops, void *context, bool allow_compressed)
{
    struct vp_follower *follower = vp_new(struct vp_follower);
    follower->ops = *ops;
    follower->context = context;
    follower->serial = vp_image_serial();
    follower->decoder.allow_compressed = allow_compressed;
    follower->decoder.records.sink = (struct vp_record_sink){start_segment, take_record, follower};
    return follower;
}

void vp_follower_free(struct vp_follower *follower)
{
    if (!follower)
        return;
    vp_decoder_free(&follower->decoder);
    vp_arena_free(&follower->arena);
    vp_vec_free(&follower->trace);
    vp_buffer_free(&follower->code);
    vp_vec_free(&follower->images);
    vp_vec_free(&follower->functions);
    vp_vec_free(&follower->frames);
    vp_vec_free(&follower->stacks);
    vp_vec_free(&follower->tasks);
    free(follower);
}

bool vp_follower_feed(struct vp_follower *follower, const void *bytes, size_t count, struct vp_err *err)
{
    return vp_decoder_feed(&follower->decoder, bytes, count, err);
}

bool vp_follower_complete(const struct vp_follower *follower)
{
    return follower->decoder.records.ended;
}
