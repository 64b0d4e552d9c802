#include "process/instance.h"

#include "base/clock.h"
#include "process/build.h"
#include "process/live_cache.h"

/* While new functions turn up, and while only known ones do. */
#define QUICK_ROUND (5 * VP_MILLISECOND)
#define USUAL_ROUND (50 * VP_MILLISECOND)
#define QUICK_FOR (100 * VP_MILLISECOND)
#define USUAL_FOR VP_SECOND
#define REPEAT_PROGRAM (100 * VP_MILLISECOND)
enum { MAX_BYTES_OF_ONE = 32 << 20, MAX_BYTES_OF_ALL = 256 << 20, ALWAYS_KEPT = 256 << 10, MAX_NOTES = 20 };

struct vp_instances {
    struct vp_sink sink;
    struct vp_program_sink programs;
    struct vp_map with_programs; /* by key */
    struct vp_live_cache cache;
    uint64_t serials, bytes, last_news, last_sample;
    unsigned notes;
};

struct vp_instance {
    struct vp_instances *all;
    struct vp_file *file;
    struct vp_build *build;
    void *state; /* NULL if the version is not known */
    struct vp_functions functions;
    struct vp_address_space *space; /* of the sample at hand */
    struct vp_runtime_sample *sample;
    uint64_t serial, key, start, bias, program_given;
    size_t users, bytes, learnt;
    uint32_t pid;
    bool exited;
};

struct vp_instances *vp_instances_new(const struct vp_sink *sink, struct vp_program_sink programs)
{
    struct vp_instances *all = vp_new(struct vp_instances);
    all->sink = *sink;
    all->programs = programs;
    return all;
}

void vp_instances_free(struct vp_instances *all)
{
    if (!all)
        return;
    vp_map_free(&all->with_programs);
    vp_live_cache_free(&all->cache);
    free(all);
}

uint64_t vp_instances_due(const struct vp_instances *all, uint64_t now)
{
    return now < all->last_news + QUICK_FOR     ? now + QUICK_ROUND
           : now < all->last_sample + USUAL_FOR ? now + USUAL_ROUND
                                                : UINT64_MAX;
}

static void give_program(struct vp_instance *instance)
{
    struct vp_instances *all = instance->all;
    const struct vp_runtime *runtime = instance->build->runtime;
    if (!instance->state || !runtime->write_capture || !all->programs.set || instance->exited)
        return;
    struct vp_capture_program steps;
    struct vp_process_program program;
    struct vp_builder b = vp_builder_on(&steps);
    runtime->write_capture(instance->state, &b);
    vp_builder_finish_process(&b, &program);
    all->programs.set(all->programs.context, instance->key, &program);
    vp_map_put_pointer(&all->with_programs, instance->key, instance);
    instance->program_given = vp_now();
}

static struct vp_instance *attach(struct vp_instance facts)
{
    struct vp_instance *instance = vp_new(struct vp_instance);
    *instance = facts;
    instance->users = 1;
    instance->serial = ++instance->all->serials;
    vp_file_use(instance->file);
    if (instance->build->opened)
        instance->state = instance->build->runtime->attach(instance->build->opened, instance->bias);
    instance->all->last_news = vp_now();
    give_program(instance);
    return instance;
}

struct vp_instance *vp_instance_new(struct vp_instances *all, const struct vp_region *region, uint64_t key,
                                    uint32_t pid)
{
    struct vp_build *build = vp_may_hold_runtime(region) ? vp_build_of(region->file) : NULL;
    uint64_t linked;
    if (!build || !vp_binary_code_address(&build->binary, region->offset, &linked))
        return NULL;
    return attach((struct vp_instance){all, region->file, build, .key = key, .start = region->start,
                                       .bias = region->start - linked, .pid = pid});
}

struct vp_instance *vp_instance_fork(const struct vp_instance *parent, uint64_t key, uint32_t pid)
{
    return parent ? attach((struct vp_instance){parent->all, parent->file, parent->build, .key = key,
                                                .start = parent->start, .bias = parent->bias, .pid = pid})
                  : NULL;
}

struct vp_instance *vp_instance_use(struct vp_instance *instance)
{
    if (instance)
        instance->users++;
    return instance;
}

void vp_instance_exits(struct vp_instance *instance)
{
    if (!instance)
        return;
    struct vp_instances *all = instance->all;
    instance->exited = true;
    if (vp_map_get_pointer(&all->with_programs, instance->key) != instance)
        return;
    vp_map_remove(&all->with_programs, instance->key);
    all->programs.set(all->programs.context, instance->key, &(struct vp_process_program){0});
}

void vp_instance_release(struct vp_instance *instance)
{
    if (!instance || --instance->users > 0)
        return;
    vp_instance_exits(instance);
    if (instance->state)
        instance->build->runtime->detach(instance->state);
    instance->all->bytes -= instance->bytes;
    vp_functions_free(&instance->functions);
    vp_file_release(instance->file);
    free(instance);
}

const struct vp_file *vp_instance_file(const struct vp_instance *instance)
{
    return instance->file;
}

uint64_t vp_instance_start(const struct vp_instance *instance)
{
    return instance->start;
}

bool vp_instance_is_known(const struct vp_instance *instance)
{
    return instance->state != NULL;
}

static bool read_live(void *context, uint64_t address, void *out, size_t count, bool anew)
{
    const struct vp_instance *instance = context;
    struct vp_address_space *space = instance->space;
    const struct vp_binary *binary = &instance->build->binary;
    return (anew ? space->ops->read_data(space, address, out, count, true)
                 : vp_live_cache_read(&instance->all->cache, space, instance->sample, instance->serial,
                                      address, out, count)) ||
           /* A guest may have these bytes only on its disk. */
           (vp_binary_is_constant(binary, address - instance->bias) &&
            vp_binary_read(binary, address - instance->bias, out, count));
}

static void count_bytes(struct vp_instance *instance)
{
    size_t bytes = vp_functions_bytes(&instance->functions);
    instance->all->bytes += (uint64_t)bytes - instance->bytes;
    instance->bytes = bytes;
}

void vp_instance_begin(struct vp_instance *instance, struct vp_address_space *space,
                       const struct vp_stack_window *copied, struct vp_runtime_sample *sample)
{
    count_bytes(instance);
    if (instance->bytes > (instance->all->bytes > MAX_BYTES_OF_ALL ? ALWAYS_KEPT : MAX_BYTES_OF_ONE)) {
        vp_functions_free(&instance->functions);
        count_bytes(instance);
    }
    instance->space = space;
    instance->sample = sample;
    sample->memory = (struct vp_memory){copied, read_live, instance, VP_READS_PER_STACK, NULL};
    sample->functions = &instance->functions;
    sample->time = space->time;
    sample->now = vp_now();
    sample->read_time = space->reads_at_once ? sample->now : space->time;
    sample->pc_lags = space->pc_lags;
    sample->lacks_copy = false;
    sample->depth = sample->added.count = 0;
}

bool vp_instance_step(struct vp_instance *instance, struct vp_runtime_sample *sample,
                      const struct vp_registers *frame, bool interrupted, struct vp_registers *caller,
                      enum vp_stack_end *end)
{
    const struct vp_runtime *runtime = instance->build->runtime;
    return instance->state && runtime->step && frame->abi == instance->file->abi &&
           runtime->step(instance->state, sample, frame, interrupted, caller, end);
}

static enum vp_stack_end name_unknown(struct vp_instance *instance, const struct vp_runtime_sample *sample)
{
    struct vp_build *build = instance->build;
    bool ran = false;
    for (size_t i = 0; i < sample->depth; i++)
        ran |= sample->native[i].own;
    if (ran && !build->said_unknown && instance->all->notes++ < MAX_NOTES)
        vp_emit_notef(&instance->all->sink, 0, VP_KNOWN_RUNTIMES,
                      "process %u: this build of %s%s%s is not known, so its stacks have only native frames",
                      instance->pid, build->runtime->title, *build->version ? " " : "", build->version);
    build->said_unknown |= ran;
    return ran ? VP_END_RUNTIME_UNKNOWN : VP_END_COMPLETE;
}

enum vp_stack_end vp_instance_name(struct vp_instance *instance, struct vp_runtime_sample *sample)
{
    if (!instance->state)
        return name_unknown(instance, sample);
    enum vp_stack_end end = instance->build->runtime->name(instance->state, sample);
    uint64_t time = instance->space->time;
    instance->all->last_sample = time;
    if (instance->learnt != instance->functions.learnt)
        instance->all->last_news = vp_now();
    instance->learnt = instance->functions.learnt;
    if ((end == VP_END_RUNTIME_NOT_COPIED || sample->lacks_copy) &&
        time > instance->program_given + REPEAT_PROGRAM)
        give_program(instance);
    return end;
}
