#include "daemon/late_names.h"

#include <sys/file.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/intern.h"
#include "store/follow.h"
#include "store/format.h"
#include "store/writer.h"

#define SLICE (5 * VP_MILLISECOND)
#define LAST_PATIENCE (20 * VP_SECOND)
enum { PIECE = 16 << 10, PAUSE_FOR_EACH_SLICE = 9 };

struct request {
    struct vp_overdue overdue; /* `since` moves on as windows are done */
    bool takes_part;           /* in the window at hand */
};

/* The samples at one address of the host's generated code that has no name. */
struct place {
    struct vp_image image;
    uint64_t address, first, last;
    struct vp_jit *owner; /* NULL if a late name covers it */
};

struct vp_late_names {
    struct vp_spool *spool;
    struct vp_metrics *metrics;
    vp_say_function *say;
    VP_VEC(struct request) requests;
    uint64_t due;
    /* The window at hand, if there is one: */
    struct vp_follower *reader;
    uint32_t host;
    struct vp_intern paths, keys;
    VP_VEC(struct place) places; /* by those keys */
    uint64_t number, end, offset;
    int fd;
};

static struct vp_jit *owner_of(const struct vp_late_names *names, uint32_t pid, uint64_t time)
{
    VP_EACH (request, &names->requests) /* a stored time is rounded down */
        if (request->takes_part && request->overdue.pid == pid &&
            time + VP_MICROSECOND > request->overdue.since && time < request->overdue.until)
            return request->overdue.jit;
    return NULL;
}

/* Adds the place if its image and address are new. */
static struct place *find_place(struct vp_late_names *names, struct place place)
{
    uint64_t key[] = {place.image.serial, place.address};
    uint32_t number = vp_intern(&names->keys, key, sizeof key, NULL);
    if (number == names->places.count) {
        place.image.path = vp_intern_string(&names->paths, place.image.path);
        vp_vec_push(&names->places, place);
    }
    return &names->places.at[number];
}

static void on_machine(void *context, uint32_t number, const struct vp_machine *machine)
{
    if (!vp_machine_is_guest(machine))
        ((struct vp_late_names *)context)->host = number;
}

static void on_sample(void *context, const struct vp_sample *sample)
{
    struct vp_late_names *names = context;
    uint64_t time = sample->time;
    struct vp_jit *owner = sample->machine == names->host ? owner_of(names, sample->task.pid, time) : NULL;
    for (const struct vp_frame *frame = sample->frames; owner && frame < sample->frames + sample->depth;
         frame++) {
        if (frame->symbol || !frame->image || frame->image->kind != VP_IMAGE_GENERATED ||
            frame->machine != names->host)
            continue;
        struct place *place =
            find_place(names, (struct place){*frame->image, frame->address, time, time, owner});
        place->first = VP_MIN(place->first, time);
        place->last = VP_MAX(place->last, time);
    }
}

static void on_late_name(void *context, const struct vp_late_name *name)
{
    find_place(context, (struct place){.image = *name->image, .address = name->address})->owner = NULL;
}

static bool reaches_into(const struct request *request, const struct vp_spool_file *file)
{
    return file->end_chunk && request->overdue.since < file->end && request->overdue.until > file->start;
}

/* Releases the requests that have no window left, and gives the oldest window of the others. */
static const struct vp_spool_file *next_window(struct vp_late_names *names)
{
    const struct vp_spool_file *oldest = NULL;
    for (size_t i = names->requests.count; i-- > 0;) {
        const struct vp_spool_file *own = NULL;
        VP_EACH (file, &names->spool->closed)
            own = !own && reaches_into(&names->requests.at[i], file) ? file : own;
        oldest = own && (!oldest || own < oldest) ? own : oldest;
        if (own)
            continue;
        struct vp_jit *jit = names->requests.at[i].overdue.jit;
        names->requests.at[i] = names->requests.at[--names->requests.count];
        vp_jit_release(jit); /* this may add a request */
    }
    return oldest;
}

static void begin_window(struct vp_late_names *names, const struct vp_spool_file *file)
{
    static const struct vp_follow_ops ops = {
        .machine = on_machine, .sample = on_sample, .late_name = on_late_name, .keeps_serials = true};
    VP_EACH (request, &names->requests)
        request->takes_part = reaches_into(request, file);
    names->reader = vp_follower_new(&ops, names, true);
    names->host = UINT32_MAX;
    names->number = file->number;
    names->end = file->end;
    names->offset = 0;
    names->fd = vp_spool_reopen(names->spool, file);
}

static void end_window(struct vp_late_names *names)
{
    VP_EACH (request, &names->requests) {
        if (request->takes_part)
            request->overdue.since = names->end;
        request->takes_part = false;
    }
    vp_follower_free(names->reader);
    names->reader = NULL;
    vp_intern_free(&names->paths);
    vp_intern_free(&names->keys);
    vp_vec_free(&names->places);
    vp_fd_drop(&names->fd);
}

/* A segment of late names and an end, and where the end's chunk begins. Empty if there are no names. */
static bool make_ending(const struct vp_late_names *names, struct vp_buffer *out, uint64_t *end_chunk,
                        struct vp_err *err)
{
    VP_CLOSED int memory = memfd_create("names", MFD_CLOEXEC);
    struct vp_writer *writer = vp_writer_new(memory, true);
    size_t named = 0;
    VP_EACH (place, &names->places) {
        struct vp_late_name name;
        if (!place->owner ||
            !vp_jit_late_name(place->owner, place->address, place->first, place->last, &name))
            continue;
        name.image = &place->image;
        vp_writer_late_name(writer, &name);
        named++;
    }
    bool made = vp_writer_flush(writer, names->end, err);
    *end_chunk = vp_writer_bytes(writer) - VP_FILE_HEADER_SIZE;
    made = made && vp_writer_finish(writer, names->end, err);
    out->count = 0;
    size_t size = made && named ? (size_t)vp_writer_bytes(writer) - VP_FILE_HEADER_SIZE : 0;
    vp_writer_free(writer);
    if (!vp_read_at(memory, VP_FILE_HEADER_SIZE, vp_buffer_room(out, size), size))
        return vp_fail_errno(err, NULL, "cannot read the names back");
    out->count = size;
    return made || !named;
}

static bool write_at(int fd, uint64_t offset, const uint8_t *bytes, size_t count)
{
    return lseek(fd, (off_t)offset, SEEK_SET) >= 0 && vp_write_all(fd, bytes, count);
}

/* The part that takes new room goes first, so that a full disk leaves the window as it was. No sample is ever
 * written over. */
static bool replace_ending(int fd, const struct vp_spool_file *file, const struct vp_buffer *ending,
                           struct vp_err *err)
{
    size_t old = (size_t)(file->size - file->end_chunk);
    struct stat before = {0};
    fstat(fd, &before);
    bool written = write_at(fd, file->size, ending->at + old, ending->count - old) &&
                   write_at(fd, file->end_chunk, ending->at, old);
    if (!written)
        vp_err_set_errno(err, NULL, "cannot write");
    if (!written && ftruncate(fd, (off_t)file->size) != 0)
        return false;
    futimens(fd, (struct timespec[]){before.st_atim,
                                     before.st_mtim}); /* the next daemon takes its age from that */
    return written;
}

static void add_names(struct vp_late_names *names, struct vp_spool_file *file)
{
    struct vp_err err;
    uint64_t end_chunk;
    VP_SCOPED(vp_buffer_free) struct vp_buffer ending = {0};
    if (!make_ending(names, &ending, &end_chunk, &err) ||
        (ending.count > 0 && !replace_ending(names->fd, file, &ending, &err))) {
        names->metrics->write_failures++;
        names->say("%s does not get the late names of generated code: %s", file->path, err.cause);
    } else if (ending.count > 0) {
        vp_syncs_start(&names->spool->syncs, names->fd, file->path);
        names->spool->closed_bytes += file->end_chunk + ending.count - file->size;
        file->size = file->end_chunk + ending.count;
        file->end_chunk += end_chunk;
    }
}

static bool awaits_a_map(const struct vp_late_names *names)
{
    VP_EACH (request, &names->requests)
        if (request->takes_part && vp_jit_is_reading(request->overdue.jit))
            return true;
    return false;
}

/* False if there is nothing to do, or if it must wait for a map or for a reader of the window. */
static bool step(struct vp_late_names *names)
{
    if (!names->reader) {
        const struct vp_spool_file *next = next_window(names);
        if (next)
            begin_window(names, next);
        return next != NULL;
    }
    struct vp_spool_file *file = NULL;
    VP_EACH (closed, &names->spool->closed)
        file = closed->number == names->number && closed->end_chunk ? closed : file;
    if (file && names->offset < file->size) {
        uint8_t piece[PIECE];
        size_t count = (size_t)VP_MIN(file->size - names->offset, (uint64_t)PIECE);
        if (vp_read_at(names->fd, names->offset, piece, count) &&
            vp_follower_feed(names->reader, piece, count, &(struct vp_err){0})) {
            names->offset += count;
            return true;
        }
    } else if (file) {
        if (awaits_a_map(names) || flock(names->fd, LOCK_EX | LOCK_NB) != 0)
            return false;
        add_names(names, file);
        flock(names->fd, LOCK_UN);
    }
    end_window(names);
    return true;
}

uint64_t vp_late_names_tend(struct vp_late_names *names, uint64_t now)
{
    if (names->requests.count > 0 && now >= names->due) {
        uint64_t began = vp_now();
        while (step(names) && vp_now() < began + SLICE) {
        }
        uint64_t ended = vp_now();
        names->due = ended + PAUSE_FOR_EACH_SLICE * VP_MAX(ended - began, SLICE);
    }
    return names->requests.count > 0 ? names->due : UINT64_MAX;
}

static void take(void *context, struct vp_overdue overdue)
{
    struct vp_late_names *names = context;
    vp_vec_push(&names->requests, (struct request){overdue, false});
}

static void finish(void *context)
{
    struct vp_late_names *names = context;
    for (uint64_t deadline = vp_now() + LAST_PATIENCE; names->requests.count > 0 && vp_now() < deadline;) {
        if (!step(names) && names->requests.count > 0)
            usleep(10000);
        vp_syncs_collect(&names->spool->syncs);
    }
    end_window(names);
    VP_EACH (request, &names->requests) {
        names->say("there is no time left to name the generated code of process %u in all its windows",
                   request->overdue.pid);
        vp_jit_release(request->overdue.jit);
    }
    names->requests.count = 0;
}

struct vp_overdue_taker vp_late_names_taker(struct vp_late_names *names)
{
    return (struct vp_overdue_taker){take, finish, names};
}

struct vp_late_names *vp_late_names_new(struct vp_spool *spool, struct vp_metrics *metrics,
                                        vp_say_function *say)
{
    struct vp_late_names *names = vp_new(struct vp_late_names);
    *names = (struct vp_late_names){.spool = spool, .metrics = metrics, .say = say, .fd = -1};
    return names;
}

void vp_late_names_free(struct vp_late_names *names)
{
    if (names)
        vp_vec_free(&names->requests);
    free(names);
}
