#include "host/generator.h"

#include <fcntl.h>
#include <sys/inotify.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/file.h"
#include "host/jvm.h"

struct vp_host_generators {
    int notifier;
    struct vp_map watched; /* from an inotify watch to its file */
    uint64_t began, first_cycles;
    bool ask_jvms;
};

struct file {
    struct vp_growing_file base;
    struct vp_host_generators *all; /* NULL for a finished file */
    int fd, watch;                  /* without a watch it is polled */
    bool changed;
};

struct generator {
    struct vp_host_process process;
    struct vp_host_generators *all;
    struct vp_jvm jvm;
};

static bool measure(struct vp_growing_file *base, struct vp_file_status *out)
{
    struct file *file = (struct file *)base;
    struct stat status;
    file->changed = false;
    if (fstat(file->fd, &status) != 0)
        return false;
    *out = (struct vp_file_status){
        status.st_ino, (uint64_t)status.st_size,
        file->all ? vp_monotonic_of_file_time(status.st_mtim, vp_now()) : INT64_MAX, true};
    return true;
}

static ssize_t read_file(struct vp_growing_file *base, uint64_t offset, void *out, size_t count)
{
    return vp_read_at(((struct file *)base)->fd, offset, out, count) ? (ssize_t)count : -1;
}

static bool has_changed(struct vp_growing_file *base)
{
    const struct file *file = (struct file *)base;
    return file->changed || (file->all && file->watch < 0);
}

static uint64_t next_data(struct vp_growing_file *base, uint64_t offset)
{
    off_t data = lseek(((struct file *)base)->fd, (off_t)offset, SEEK_DATA);
    return data >= 0 ? (uint64_t)data : errno == ENXIO ? UINT64_MAX : offset;
}

static void close_file(struct vp_growing_file *base)
{
    VP_FREED struct file *file = (struct file *)base;
    if (file->watch >= 0) {
        inotify_rm_watch(file->all->notifier, file->watch);
        vp_map_remove(&file->all->watched, (uint64_t)file->watch);
    }
    close(file->fd);
}

static struct vp_growing_file *new_file(struct vp_host_generators *all, int fd)
{
    if (fd < 0)
        return NULL;
    struct file *file = vp_new(struct file);
    *file = (struct file){{measure, read_file, has_changed, next_data, close_file}, all, fd, .watch = -1};
    if (all) {
        VP_FREED char *path = vp_format("/proc/self/fd/%d", fd);
        all->notifier = all->notifier < 0 ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : all->notifier;
        if ((file->watch = inotify_add_watch(all->notifier, path, IN_MODIFY | IN_MASK_CREATE)) >= 0)
            vp_map_put_pointer(&all->watched, (uint64_t)file->watch, file);
    }
    return &file->base;
}

struct vp_growing_file *vp_finished_file(int fd)
{
    return new_file(NULL, fd);
}

void vp_host_generators_listen(struct vp_host_generators *all)
{
    /* An event for a watched file has no name, so all are of one size. */
    _Alignas(struct inotify_event) char bytes[4096];
    for (ssize_t length; all->notifier >= 0 && (length = read(all->notifier, bytes, sizeof bytes)) > 0;) {
        for (const struct inotify_event *event = (void *)bytes; (const char *)event < bytes + length;
             event++) {
            struct file *file = vp_map_get_pointer(&all->watched, (uint64_t)event->wd);
            if (file)
                file->changed = true;
            /* The queue has overflowed, so any file may have changed. */
            for (size_t at = 0; event->wd < 0 && (file = vp_map_next_pointer(&all->watched, &at));)
                file->changed = true;
        }
    }
}

static bool refresh(struct vp_generator *generator)
{
    struct vp_host_process *process = (struct vp_host_process *)generator;
    bool lives = vp_host_process_refresh(process);
    if (!lives && process->tmp < 0 && generator->born)
        process->tmp = vp_open_under("/", "tmp"); /* it was gone before we saw it */
    return lives;
}

static struct vp_growing_file *open_in_tmp(struct vp_generator *generator, const char *name, bool *refused)
{
    const struct generator *self = (struct generator *)generator;
    return new_file(self->all, vp_open_code_names(self->process.tmp, name, self->process.user, refused));
}

static struct vp_jit_clocks clocks(struct vp_generator *generator)
{
    const struct vp_host_generators *all = ((struct generator *)generator)->all;
    uint64_t now = vp_now(), cycles = vp_host_cpu.cycles();
    return (struct vp_jit_clocks){now, now, vp_clock(CLOCK_REALTIME), cycles,
                                  (double)(cycles - all->first_cycles) / (double)(now - all->began + 1)};
}

static bool ask_jvm(struct vp_generator *generator, struct vp_perfmap *map)
{
    struct generator *self = (struct generator *)generator;
    return vp_jvm_step(&self->jvm, &self->process, map);
}

static void leave_jvm(struct vp_generator *generator)
{
    struct generator *self = (struct generator *)generator;
    vp_jvm_free(&self->jvm, &self->process);
}

static void free_generator(struct vp_generator *generator)
{
    if (generator->jvm)
        leave_jvm(generator);
    vp_fd_drop(&((struct vp_host_process *)generator)->tmp);
    free(generator);
}

struct vp_generator *vp_host_generator_new(void *all, uint32_t pid)
{
    static const struct vp_generator_ops ops = {refresh, open_in_tmp, clocks,
                                                ask_jvm, leave_jvm,   free_generator};
    struct generator *self = vp_new(struct generator);
    self->process = (struct vp_host_process){{.ops = &ops, pid, pid, pid}, geteuid(), .tmp = -1};
    self->all = all;
    return &self->process.generator;
}

void vp_host_maps_dump(struct vp_jit *jit, uint32_t tid, int fd)
{
    struct generator *self = (struct generator *)vp_jit_generator(jit);
    struct stat status;
    self->process.generator.tid = tid;
    /* If its user is no longer known, it is enough that it could map the file. */
    bool refused = vp_host_process_refresh(&self->process) && fstat(fd, &status) == 0 &&
                   !vp_may_name_code_of(&status, self->process.user);
    struct vp_growing_file *file = refused ? NULL : new_file(self->all, fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (file || refused)
        vp_jit_maps_dump(jit, tid, file);
}

void vp_host_maps_jvm(struct vp_jit *jit, uint32_t tid)
{
    struct generator *self = (struct generator *)vp_jit_generator(jit);
    self->process.generator.tid = tid;
    if (self->process.generator.jvm)
        return;
    vp_jvm_init(&self->jvm, &self->process);
    if (!self->all->ask_jvms)
        self->process.generator.jvm = VP_JVM_REFUSED;
    vp_host_process_refresh(&self->process);
    vp_jit_maps_code(jit, tid);
}

struct vp_host_generators *vp_host_generators_new(bool ask_jvms)
{
    struct vp_host_generators *all = vp_new(struct vp_host_generators);
    *all = (struct vp_host_generators){-1, .began = vp_now(), vp_host_cpu.cycles(), ask_jvms};
    return all;
}

int vp_host_generators_fd(const struct vp_host_generators *all)
{
    return all->notifier;
}

void vp_host_generators_free(struct vp_host_generators *all)
{
    vp_fd_drop(&all->notifier);
    vp_map_free(&all->watched);
    free(all);
}
