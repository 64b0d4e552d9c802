#include "guest/linux/generator.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/linux/evicted.h"
#include "guest/linux/places.h"
#include "guest/linux/vma.h"

enum {
    MAX_PROCESSES = 256,
    MAX_ANCESTORS = 16,
    MAX_OPTION_BYTES = 1 << 20,
    MAX_SEARCHED_MAPPINGS = 8192,
    LAST_READS = 1 << 22,
    PF_FORKNOEXEC = 0x40,
};
#define SEARCH_PERIOD (200 * VP_MILLISECOND)
#define LAST_DUMP_PERIOD (10 * VP_SECOND)
#define LAST_READING (5 * VP_SECOND)

struct generator {
    struct vp_generator base;
    const struct vp_kernel *kernel;
    struct vp_wishes *wishes;
    struct vp_jit *jit;
    uint64_t leader, start_time;
    struct vp_task_identity thread; /* the one seen last */
    struct vp_path_place tmp;
    uint64_t next_search, next_dump_search, dump_period;
};

struct vp_linux_generators {
    const struct vp_kernel *kernel;
    struct vp_jits *jits;
    struct vp_wishes *wishes;
    VP_VEC(struct generator *) living;
    uint64_t next_tending;
};

struct file {
    struct vp_growing_file base;
    struct generator *generator;
    struct vp_file_identity identity;
    uint64_t cached_pages;
    struct vp_evicted evicted;
    uint64_t dentry; /* 0 for a file that was found by its mapping */
    char name[64];   /* below /tmp */
};

/* The guest's clocks as of its last tick. They are 0 if its kernel does not describe them. */
static struct vp_jit_clocks clocks(struct vp_generator *generator)
{
    const struct vp_kernel *kernel = ((struct generator *)generator)->kernel;
    uint64_t at = kernel->at.timekeeper, base = vp_peek(kernel, at, VP_F_CLOCK_BASE);
    uint64_t monotonic =
        base + (vp_peek(kernel, at, VP_F_CLOCK_FRACTION) >> vp_peek(kernel, at, VP_F_CLOCK_SHIFT) % 64);
    return (struct vp_jit_clocks){.ours = vp_now(),
                                  .monotonic = monotonic,
                                  .realtime = monotonic + vp_peek(kernel, at, VP_F_CLOCK_OFFSET)};
}

static uint64_t our_time(const struct vp_jit_clocks *now, uint64_t age)
{
    return (int64_t)age < 0 ? now->ours : now->ours - VP_MIN(age, now->ours - 1);
}

/* A task that has exited has no address space. */
static bool runs_the_program(const struct generator *self, uint64_t task)
{
    return vp_peek(self->kernel, task, VP_F_TASK_MM) == self->thread.mm &&
           vp_peek(self->kernel, task, VP_F_TASK_EXECS) == self->thread.execs &&
           vp_peek(self->kernel, task, VP_F_TASK_LEADER) == self->leader &&
           vp_peek(self->kernel, self->leader, VP_F_TASK_START) == self->start_time;
}

/* A thread of the process that still lives, or 0. */
static uint64_t living_task(const struct generator *self)
{
    return runs_the_program(self, self->thread.address) ? self->thread.address
           : runs_the_program(self, self->leader)       ? self->leader
                                                        : 0;
}

static bool refresh(struct vp_generator *generator)
{
    struct vp_jit_clocks now = clocks(generator);
    const struct generator *self = (struct generator *)generator;
    generator->born = now.monotonic ? our_time(&now, now.monotonic - self->start_time) : 0;
    return living_task(self) != 0;
}

/* A search walks lists of names, so it is made only a few times a second. */
static uint64_t search_tmp(struct generator *self, const char *name)
{
    if (vp_now() < self->next_search)
        return 0;
    if (vp_ends_with(name, ".map")) /* the last name of each search */
        self->next_search = vp_now() + SEARCH_PERIOD;
    /* A map may be written at exit. But a container's /tmp goes with it, and its pids are those of the next.
     */
    uint64_t task = living_task(self);
    if (task)
        self->tmp = vp_path_find(self->kernel, vp_root_of(self->kernel, task), "tmp");
    return task || self->base.inner_pid == self->base.pid
               ? vp_path_follow(self->kernel, self->tmp, name).dentry
               : 0;
}

static bool is_replaced(const struct file *file)
{
    return file->dentry && vp_dentry_cache(file->generator->kernel, file->dentry, vp_base_name(file->name)) !=
                               file->identity.cache;
}

static bool take_dentry(struct file *file, uint64_t dentry)
{
    const struct vp_kernel *kernel = file->generator->kernel;
    uint64_t cache = vp_dentry_cache(kernel, dentry, vp_base_name(file->name));
    if (cache) {
        file->dentry = dentry;
        file->identity = vp_file_identify(kernel, cache);
    }
    return cache != 0;
}

static bool measure(struct vp_growing_file *base, struct vp_file_status *out)
{
    struct file *file = (struct file *)base;
    const struct vp_kernel *kernel = file->generator->kernel;
    if (is_replaced(file))
        take_dentry(file, search_tmp(file->generator, file->name));
    struct vp_file_identity now = vp_file_identify(kernel, file->identity.cache);
    if (!vp_is_same_inode(&now, &file->identity))
        return false;
    file->identity = now;
    file->cached_pages = vp_peek(kernel, now.cache, VP_F_CACHE_PAGES);
    bool on_disk = vp_evicted_check(&file->evicted, &now);
    struct vp_jit_clocks time = clocks(&file->generator->base);
    uint64_t written = now.seconds * VP_SECOND + (now.nanoseconds ? now.nanoseconds : VP_SECOND);
    *out = (struct vp_file_status){vp_hash_mix(vp_hash_mix(now.inode, now.number), now.generation), now.size,
                                   our_time(&time, time.realtime - written),
                                   file->cached_pages * vp_page_size(kernel) >= now.size || on_disk};
    return true;
}

static ssize_t read_file(struct vp_growing_file *base, uint64_t offset, void *out, size_t count)
{
    struct file *file = (struct file *)base;
    const struct vp_kernel *kernel = file->generator->kernel;
    size_t done = 0;
    for (size_t part; done < count; done += part) {
        part = (size_t)VP_MIN((uint64_t)(count - done), VP_PAGE - (offset + done) % VP_PAGE);
        if (!vp_file_read_cached(kernel, file->identity.cache, offset + done, (char *)out + done, part) &&
            !vp_evicted_read(&file->evicted, &file->identity, offset + done, (char *)out + done, part))
            break;
    }
    if (done == 0 && file->evicted.is_awaited)
        return -1;
    struct vp_file_identity now = vp_file_identify(kernel, file->identity.cache);
    return vp_is_same_inode(&now, &file->identity) ? (ssize_t)done : -1;
}

static bool has_changed(struct vp_growing_file *base)
{
    const struct file *file = (struct file *)base;
    const struct vp_kernel *kernel = file->generator->kernel;
    struct vp_file_identity now = vp_file_identify(kernel, file->identity.cache);
    return memcmp(&now, &file->identity, sizeof now) != 0 || is_replaced(file) || file->evicted.is_news ||
           vp_peek(kernel, now.cache, VP_F_CACHE_PAGES) != file->cached_pages;
}

static void close_file(struct vp_growing_file *file)
{
    vp_evicted_free(&((struct file *)file)->evicted);
    free(file);
}

static struct file *new_file(struct generator *self)
{
    struct file *file = vp_new(struct file);
    *file = (struct file){.base = {measure, read_file, has_changed, NULL, close_file}, .generator = self};
    file->evicted = vp_evicted_new(self->kernel, self->wishes);
    return file;
}

/* Nothing is refused: a guest can lie about its own names in any case. */
static struct vp_growing_file *open_in_tmp(struct vp_generator *generator, const char *name, bool *refused)
{
    struct file *file = new_file((struct generator *)generator);
    snprintf(file->name, sizeof file->name, "%s", name);
    *refused = false;
    if (take_dentry(file, search_tmp(file->generator, name)))
        return &file->base;
    free(file);
    return NULL;
}

static void free_generator(struct vp_generator *generator)
{
    free(generator);
}

/* The writer of a jitdump file maps it as code, so that profilers can find it. */
static void search_for_dump(struct generator *self)
{
    const struct vp_kernel *kernel = self->kernel;
    if (vp_now() < self->next_dump_search)
        return;
    self->dump_period = VP_MAX(SEARCH_PERIOD, VP_MIN(2 * self->dump_period, LAST_DUMP_PERIOD));
    self->next_dump_search = vp_now() + self->dump_period;
    struct vp_vma vma = {0};
    char name[256];
    for (unsigned i = 0; i < MAX_SEARCHED_MAPPINGS && vp_vma_next(kernel, self->thread.mm, &vma); i++) {
        if (!(vma.flags & VP_VMA_EXECUTE) || !vp_file_name(kernel, vma.file, name) ||
            !vp_ends_with(name, ".dump"))
            continue;
        struct file *file = new_file(self);
        file->identity = vp_file_identify(kernel, vp_peek(kernel, vma.file, VP_F_FILE_CACHE));
        vp_jit_maps_dump(self->jit, self->base.tid, &file->base);
        self->next_dump_search = UINT64_MAX;
        return;
    }
}

/* Was it started with the JVM's option for that? The environment follows the arguments, and may hold it too.
 */
static bool keeps_frame_pointers(const struct vp_kernel *kernel, uint64_t mm, const struct vp_space *space)
{
    static const char on[] = "-XX:+PreserveFramePointer", off[] = "-XX:-PreserveFramePointer";
    uint64_t start = vp_peek(kernel, mm, VP_F_MM_ARGUMENTS),
             end = vp_peek(kernel, mm, VP_F_MM_ENVIRONMENT_END);
    size_t count = (size_t)VP_MIN(end - start, (uint64_t)MAX_OPTION_BYTES);
    VP_FREED char *text = vp_alloc(count + 1, 1);
    return vp_space_read(space, start, text, count) && memmem(text, count, on, strlen(on)) &&
           !memmem(text, count, off, strlen(off));
}

/* Reads the parent, if the task is a fork of it and neither has run another program since. An orphan's new
 * parent has its arguments at another address. */
static bool read_forking_parent(const struct vp_kernel *kernel, const struct vp_guest_task *task,
                                struct vp_guest_task *parent)
{
    return (vp_peek(kernel, task->leader, VP_F_TASK_FLAGS) & PF_FORKNOEXEC) &&
           vp_task_read(kernel, vp_peek(kernel, task->leader, VP_F_TASK_PARENT), NULL, parent) &&
           parent->identity.mm && parent->identity.execs == task->identity.execs &&
           vp_peek(kernel, parent->identity.mm, VP_F_MM_ARGUMENTS) ==
               vp_peek(kernel, task->identity.mm, VP_F_MM_ARGUMENTS);
}

// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it
static struct generator *generator_of(struct vp_linux_generators *all, const struct vp_guest_task *task,
                                      const struct vp_space *space, unsigned depth)
{
    static const struct vp_generator_ops ops = {refresh, open_in_tmp, clocks, .free = free_generator};
    const struct vp_kernel *kernel = all->kernel;
    uint64_t start_time = vp_peek(kernel, task->leader, VP_F_TASK_START);
    VP_EACH (known, &all->living) {
        if ((*known)->leader == task->leader && (*known)->start_time == start_time &&
            (*known)->thread.execs == task->identity.execs) {
            (*known)->thread = task->identity;
            return *known;
        }
    }
    VP_FREED struct vp_guest_task *forker = vp_new(struct vp_guest_task);
    struct generator *parent = depth < MAX_ANCESTORS && read_forking_parent(kernel, task, forker)
                                   ? generator_of(all, forker, space, depth + 1)
                                   : NULL;
    struct generator *self = vp_new(struct generator);
    *self = (struct generator){
        {.ops = &ops, task->pid, (uint32_t)task->identity.tid, vp_task_own_pid(kernel, task)},
        kernel,
        all->wishes,
        .leader = task->leader,
        start_time,
        task->identity};
    self->base.frame_pointers = keeps_frame_pointers(kernel, task->identity.mm, space)
                                    ? VP_FRAME_POINTERS_KEPT
                                    : VP_FRAME_POINTERS_UNKNOWN;
    self->jit = vp_jit_new(all->jits, &self->base, parent ? parent->jit : NULL);
    vp_jit_maps_code(self->jit, self->base.tid);
    search_for_dump(self);
    return vp_vec_push(&all->living, self);
}

struct vp_jit *vp_linux_jit_of(struct vp_linux_generators *all, const struct vp_guest_task *task,
                               const struct vp_space *space)
{
    struct generator *self = generator_of(all, task, space, 0);
    search_for_dump(self);
    vp_jit_catch_up(self->jit);
    return self->jit;
}

static void let_go(struct vp_linux_generators *all, size_t index)
{
    struct generator *self = all->living.at[index];
    all->living.at[index] = all->living.at[--all->living.count];
    self->next_search = 0;
    vp_jit_exits(self->jit);
    vp_jit_release(self->jit);
}

void vp_linux_generators_tend(struct vp_linux_generators *all, uint64_t time)
{
    if (time < all->next_tending && all->living.count <= MAX_PROCESSES)
        return;
    all->next_tending = time + SEARCH_PERIOD;
    for (size_t i = all->living.count; i-- > 0;)
        if (!living_task(all->living.at[i]) || (all->living.count > MAX_PROCESSES && i < MAX_PROCESSES / 2))
            let_go(all, i);
    vp_jits_poll(all->jits);
}

struct vp_linux_generators *vp_linux_generators_new(const struct vp_kernel *kernel,
                                                    const struct vp_guest_options *options)
{
    struct vp_linux_generators *all = vp_new(struct vp_linux_generators);
    all->kernel = kernel;
    all->jits = vp_jits_new(&options->names);
    all->wishes = options->wishes;
    return all;
}

void vp_linux_generators_free(struct vp_linux_generators *all)
{
    struct vp_ram *ram = all->kernel->space.ram;
    if (all->living.count > 0)
        vp_ram_start(ram, &ram->memory, LAST_READS);
    VP_EACH (self, &all->living)
        (*self)->next_search = 0;
    vp_jits_finish(all->jits, LAST_READING);
    VP_EACH (self, &all->living)
        vp_jit_release((*self)->jit);
    vp_vec_free(&all->living);
    vp_jits_free(all->jits);
    free(all);
}
