#include "host/jit.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/x86/cycles.h"
#include "host/jit_sources.h"

/* A short program may write its map and remove it again within the recorder's usual tick. */
#define QUICK_POLL (5 * VP_MILLISECOND)
#define EAGER_FOR VP_SECOND
#define EPOCH (200 * VP_MILLISECOND)
#define JVM_RECHECK (2 * VP_SECOND)
#define LAST_WAIT (2 * VP_SECOND)
#define LAST_READING (30 * VP_SECOND)
enum { MAX_OWED = 1 << 17, MAX_WITNESSES = 4096, MAX_ANCESTORS = 16 };

/* The unnamed frames at one address in one epoch. Each epoch has an image of its own, so that a late name
 * reaches no others. */
struct owed {
    uint64_t serial, address, first, last;
    bool has_source; /* which of the two paths its image has */
};

/* The frames that closed files have without a name. Those files list them all; here are only enough to tell
 * when it is worth reading the files again. */
struct arrears {
    struct vp_map witnesses; /* from an address to the time of its first sample */
    uint64_t since, until;
    bool has_others;
};

struct vp_jit {
    struct vp_jits *jits;
    struct vp_jit_sources sources;
    struct vp_jit *parent;
    size_t users, ancestors;
    struct vp_image named, unnamed;
    VP_VEC(struct owed) owed;
    struct vp_map owed_now; /* this epoch's, from an address to an index + 1 */
    struct vp_map lines_given;
    struct arrears arrears;
    uint64_t first_code, looked, settled;
    bool active, news, wants_list, said_frame_pointers, exited;
    bool just_exited; /* and its arrears have not been reviewed since */
    bool lingers;     /* its last user is gone, but its map is still being read */
};

struct vp_jits {
    struct vp_jit_context context;
    VP_VEC(struct vp_jit *) active;
    struct vp_overdue_taker taker;
    bool ask_jvms, finished;
};

static struct vp_image new_image(bool has_source)
{
    return (struct vp_image){
        .serial = vp_image_serial(), .path = has_source ? "[jit]" : "[anon]", .kind = VP_IMAGE_GENERATED};
}

static bool has_source(const struct vp_jit *jit)
{
    return jit->sources.jvm || jit->sources.dump_file.fd >= 0 || jit->sources.map.lines > 0;
}

static bool look_up(struct vp_jit *jit, uint64_t address, uint64_t time, struct vp_late_name *out,
                    uint32_t *size)
{
    for (; jit; time = VP_MIN(time, jit->sources.born), jit = jit->parent) {
        if (vp_jit_look_up(&jit->sources, address, time, out, size))
            return true;
        if (jit->sources.map_lags) /* it may yet replace its parent's name */
            return false;
    }
    return false;
}

static void give(const struct vp_jit *jit, const struct vp_image *image, struct vp_late_name name)
{
    name.image = image;
    vp_emit(&jit->jits->context.sink, &(struct vp_event){.kind = VP_EVENT_LATE_NAME, .late_name = name});
}

bool vp_jit_is_reading(const struct vp_jit *jit)
{
    return jit->sources.map_lags;
}

bool vp_jit_late_name(struct vp_jit *jit, uint64_t address, uint64_t first, uint64_t last,
                      struct vp_late_name *out)
{
    struct vp_late_name earlier;
    uint32_t size;
    return look_up(jit, address, last, out, &size) && look_up(jit, address, first, &earlier, &size) &&
           strcmp(earlier.symbol, out->symbol) == 0;
}

/* False if a name may yet come. */
static bool pay(struct vp_jit *jit, const struct owed *owed, bool last_chance)
{
    struct vp_late_name name;
    uint32_t size;
    if (!last_chance && !vp_jit_is_current(&jit->sources, owed->last))
        return false;
    if (!look_up(jit, owed->address, owed->last, &name, &size))
        return jit->sources.jvm && jit->sources.listed_at;
    struct vp_image image = {owed->serial, owed->has_source ? "[jit]" : "[anon]", .kind = VP_IMAGE_GENERATED};
    if (vp_jit_late_name(jit, owed->address, owed->first, owed->last, &name))
        give(jit, &image, name);
    return true;
}

static void add_arrears(struct arrears *arrears, const struct owed *owed, uint64_t until)
{
    arrears->since = arrears->since ? VP_MIN(arrears->since, owed->first) : owed->first;
    arrears->until = until;
    if (arrears->witnesses.count >= MAX_WITNESSES)
        arrears->has_others = true;
    else if (!vp_map_get(&arrears->witnesses, owed->address))
        vp_map_put(&arrears->witnesses, owed->address, owed->first);
}

/* Hands over the closed files' samples if there are new names for them. While the process runs, only those
 * from the first witness that has one. */
static void review_arrears(struct vp_jit *jit, bool at_end)
{
    struct arrears *arrears = &jit->arrears;
    if (!arrears->since || jit->sources.map_lags ||
        jit->sources.listed_at /* a JVM lists only its present code */)
        return;
    uint64_t since = at_end && arrears->has_others && has_source(jit) ? arrears->since : UINT64_MAX;
    arrears->has_others &= since == UINT64_MAX;
    struct vp_map left = {0};
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&arrears->witnesses, &position));) {
        if (vp_jit_late_name(jit, slot->key, slot->value, slot->value, &(struct vp_late_name){0}))
            since = VP_MIN(since, slot->value);
        else
            vp_map_put(&left, slot->key, slot->value);
    }
    vp_map_free(&arrears->witnesses);
    arrears->witnesses = left;
    if (since == UINT64_MAX)
        return;
    const struct vp_overdue_taker *taker = &jit->jits->taker;
    jit->users++;
    taker->take(taker->context, (struct vp_overdue){jit, jit->sources.process.pid, since, arrears->until});
}

static void settle(struct vp_jit *jit, bool last_chance)
{
    size_t kept = 0;
    VP_EACH (owed, &jit->owed)
        if (!pay(jit, owed, last_chance) && !last_chance)
            jit->owed.at[kept++] = *owed;
    jit->owed.count = kept;
    jit->news = false;
}

static void end_epoch(struct vp_jit *jit, uint64_t now)
{
    vp_map_free(&jit->owed_now);
    jit->unnamed = new_image(has_source(jit));
    jit->settled = now;
}

static void look_for_map(struct vp_jit *jit, uint64_t now)
{
    vp_jit_look_for_map(&jit->sources);
    jit->news |= vp_jit_read_files(&jit->sources, false);
    jit->looked = now;
}

/* Soon while it runs code that its last map lacks, and now and then in case code has been replaced. */
static bool is_time_to_ask(const struct vp_jit *jit, uint64_t now)
{
    const struct vp_jit_sources *sources = &jit->sources;
    const struct vp_jvm *jvm = sources->jvm;
    if (!jvm || jvm->state == VP_JVM_REFUSED || sources->dump_file.fd >= 0 || jit->exited ||
        jit->owed.count == 0)
        return false;
    if (jvm->state != VP_JVM_IDLE || !sources->listed_at)
        return true;
    uint64_t cost = sources->listed_at > jvm->asked ? sources->listed_at - jvm->asked : 0;
    return now - sources->listed_at > VP_MAX(jit->wants_list ? EPOCH : JVM_RECHECK, 20 * cost);
}

static void ask_jvm(struct vp_jit *jit, uint64_t now)
{
    if (!vp_jit_ask_jvm(&jit->sources))
        return;
    jit->wants_list = false;
    jit->news = true;
    jit->settled = now - EPOCH;
}

static uint64_t poll_one(struct vp_jit *jit, uint64_t now)
{
    struct vp_jit_sources *sources = &jit->sources;
    bool eager =
        !has_source(jit) && sources->map_file.fd < 0 && !jit->exited && now - jit->first_code < EAGER_FOR;
    if (eager && now - jit->looked >= VP_MAX(QUICK_POLL, (now - jit->first_code) / 8))
        look_for_map(jit, now);
    vp_map_file_tidy(&sources->map);
    jit->news |= vp_jit_read_files(sources, false);
    if (sources->map_lags)
        return now;
    if (jit->just_exited)
        review_arrears(jit, true);
    jit->just_exited = false;
    bool asking = is_time_to_ask(jit, now);
    if (asking)
        ask_jvm(jit, now);
    /* With a late jitdump file, short epochs tell apart the functions that follow one another at an address.
     */
    if (jit->owed.count > 0 && now - jit->settled >= EPOCH && (jit->news || sources->dump_file.fd >= 0)) {
        if (jit->news)
            settle(jit, false);
        end_epoch(jit, now);
    }
    return asking  ? now + QUICK_POLL
           : eager ? now + VP_MAX(QUICK_POLL, (now - jit->first_code) / 8)
                   : UINT64_MAX;
}

static void read_notifications(struct vp_jits *jits)
{
    _Alignas(struct inotify_event) char bytes[4096];
    for (ssize_t length; (length = read(jits->context.notifier, bytes, sizeof bytes)) > 0;) {
        /* An event for a watched file has no name, so all are of one size. */
        for (const struct inotify_event *event = (void *)bytes; (const char *)event < bytes + length;
             event++) {
            VP_EACH (jit, &jits->active) {
                struct vp_jit_sources *sources = &(*jit)->sources;
                sources->map_file.changed |= event->wd < 0 || event->wd == sources->map_file.watch;
                sources->dump_file.changed |= event->wd < 0 || event->wd == sources->dump_file.watch;
            }
        }
    }
}

static void release_lingering(struct vp_jits *jits)
{
    for (size_t i = 0; i < jits->active.count; i++) {
        struct vp_jit *jit = jits->active.at[i];
        if (jit->lingers && (jits->finished || !jit->sources.map_lags)) {
            jit->lingers = false;
            vp_jit_release(jit);
            i = SIZE_MAX; /* the list has changed */
        }
    }
}

uint64_t vp_jits_poll(struct vp_jits *jits)
{
    uint64_t now = vp_now(), next = UINT64_MAX;
    if (jits->context.notifier >= 0)
        read_notifications(jits);
    VP_EACH (jit, &jits->active) {
        uint64_t due = poll_one(*jit, now);
        next = VP_MIN(next, due);
    }
    release_lingering(jits);
    return next;
}

/* Goes on reading a long map until the deadline. False if that was not enough. */
static bool finish_one(struct vp_jit *jit, uint64_t deadline)
{
    if (jit->owed.count == 0 && !jit->arrears.since)
        return true;
    /* It may have written a map of its own accord. */
    if (jit->sources.jvm && !jit->sources.listed_at)
        vp_jvm_free(jit->sources.jvm, &jit->sources.process);
    vp_jit_look_for_map(&jit->sources);
    do
        vp_jit_read_files(&jit->sources, true);
    while (jit->sources.map_lags && vp_now() < deadline);
    if (jit->sources.map_lags)
        return false;
    settle(jit, true);
    end_epoch(jit, vp_now());
    review_arrears(jit, true);
    return true;
}

void vp_jits_finish(struct vp_jits *jits)
{
    uint64_t began = vp_now();
    for (bool waiting = true; waiting && vp_now() < began + LAST_WAIT;) {
        waiting = false;
        VP_EACH (each, &jits->active) {
            struct vp_jit *jit = *each;
            if (!is_time_to_ask(jit, UINT64_MAX) || jit->sources.listed_at > began ||
                !vp_host_process_refresh(&jit->sources.process))
                continue;
            waiting = true;
            if (vp_jit_ask_jvm(&jit->sources))
                settle(jit, true);
        }
        if (waiting)
            usleep(1000);
    }
    VP_EACH (jit, &jits->active)
        if (!finish_one(*jit, began + LAST_READING))
            vp_jit_note(&(*jit)->sources, "", "its perf map took too long to read, so it names nothing more");
    jits->finished = true;
    if (jits->taker.finish)
        jits->taker.finish(jits->taker.context);
    release_lingering(jits);
}

void vp_jits_begin_file(struct vp_jits *jits)
{
    VP_EACH (jit, &jits->active) {
        vp_map_free(&(*jit)->lines_given);
        end_epoch(*jit, vp_now());
    }
}

void vp_jits_close_file(struct vp_jits *jits, uint64_t time, struct vp_overdue_taker taker)
{
    jits->taker = taker;
    VP_EACH (each, &jits->active) {
        struct vp_jit *jit = *each;
        if (jit->owed.count == 0 && !jit->arrears.since)
            continue;
        look_for_map(jit, vp_now());
        review_arrears(jit, jit->exited);
        size_t kept = 0;
        VP_EACH (owed, &jit->owed) {
            if (owed->first < time && !pay(jit, owed, !jit->sources.jvm))
                add_arrears(&jit->arrears, owed, time);
            if (owed->last >= time)
                jit->owed.at[kept++] = *owed;
        }
        jit->owed.count = kept;
        end_epoch(jit, vp_now());
    }
}

struct vp_jits *vp_jits_new(const struct vp_sink *sink, bool ask_jvms)
{
    struct vp_jits *jits = vp_new(struct vp_jits);
    jits->context = (struct vp_jit_context){*sink, -1, vp_now(), vp_cycle_counter(), 0, 0, 0};
    jits->ask_jvms = ask_jvms;
    return jits;
}

void vp_jits_free(struct vp_jits *jits)
{
    if (!jits)
        return;
    vp_fd_drop(&jits->context.notifier);
    vp_vec_free(&jits->active);
    free(jits);
}

int vp_jits_fd(const struct vp_jits *jits)
{
    return jits->context.notifier;
}

struct vp_jit *vp_jit_new(struct vp_jits *jits, uint32_t pid, uint64_t born, struct vp_jit *parent)
{
    struct vp_jit *jit = vp_new(struct vp_jit);
    *jit = (struct vp_jit){.jits = jits, .users = 1, .named = new_image(true), .unnamed = new_image(false)};
    vp_jit_sources_init(&jit->sources, &jits->context, pid, born);
    if (parent && parent->ancestors < MAX_ANCESTORS) {
        jit->parent = parent;
        jit->ancestors = parent->ancestors + 1;
        parent->users++;
    }
    return jit;
}

void vp_jit_release(struct vp_jit *jit)
{
    while (jit && --jit->users == 0) {
        if (!jit->jits->finished && !finish_one(jit, 0)) {
            jit->lingers = true;
            jit->users++;
        }
        if (jit->users > 0) /* or the taker of its arrears has it now */
            return;
        VP_FREED struct vp_jit *done = jit;
        VP_EACH (other, &done->jits->active)
            if (*other == done)
                *other = done->jits->active.at[--done->jits->active.count];
        vp_jit_sources_free(&done->sources);
        vp_vec_free(&done->owed);
        vp_map_free(&done->owed_now);
        vp_map_free(&done->lines_given);
        vp_map_free(&done->arrears.witnesses);
        jit = done->parent;
    }
}

/* Only a process that has such code is looked at. */
static void activate(struct vp_jit *jit, uint32_t tid)
{
    struct vp_jits *jits = jit->jits;
    jit->sources.process.tid = tid;
    if (jit->active)
        return;
    jit->active = true;
    jit->first_code = jit->settled = vp_now();
    vp_vec_push(&jits->active, jit);
    if (jits->context.notifier < 0)
        jits->context.notifier = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    look_for_map(jit, jit->first_code);
}

void vp_jit_maps_code(struct vp_jit *jit, uint32_t tid)
{
    activate(jit, tid);
}

void vp_jit_maps_dump(struct vp_jit *jit, uint32_t tid, int fd)
{
    struct vp_jit_sources *sources = &jit->sources;
    activate(jit, tid);
    vp_jit_take_dump(sources, fd);
    jit->news |= vp_jit_read_files(sources, false);
    end_epoch(jit, vp_now());
}

void vp_jit_maps_jvm(struct vp_jit *jit, uint32_t tid)
{
    struct vp_jit_sources *sources = &jit->sources;
    sources->process.tid = tid;
    if (sources->jvm)
        return;
    sources->jvm = vp_new(struct vp_jvm);
    vp_jvm_init(sources->jvm, &sources->process);
    if (!jit->jits->ask_jvms)
        sources->jvm->state = VP_JVM_REFUSED;
    vp_host_process_refresh(&sources->process);
    activate(jit, tid);
    end_epoch(jit, vp_now());
}

void vp_jit_exits(struct vp_jit *jit)
{
    if (jit->active && jit->sources.map_file.fd < 0)
        look_for_map(jit, vp_now());
    jit->exited = jit->just_exited = true;
}

bool vp_jit_lacks_frame_pointers(const struct vp_jit *jit)
{
    return jit->sources.jvm && !jit->sources.jvm->frame_pointers;
}

void vp_jit_name(struct vp_jit *jit, uint32_t tid, uint64_t address, uint64_t time, struct vp_frame *frame)
{
    activate(jit, tid);
    struct vp_late_name name;
    bool current = vp_jit_is_current(&jit->sources, time);
    bool found = current && look_up(jit, address, time, &name, &frame->symbol_size);
    if (current && !found && time > jit->looked + (jit->sources.map_file.fd < 0 ? 0 : EPOCH)) {
        look_for_map(jit, vp_now());
        found = look_up(jit, address, time, &name, &frame->symbol_size);
    }
    frame->image = found ? &jit->named : &jit->unnamed;
    frame->symbol = found ? name.symbol : NULL;
    frame->symbol_offset = found ? name.symbol_offset : 0;
    frame->flags = found ? VP_FRAME_JIT : 0;
}

static void give_line(struct vp_jit *jit, const struct vp_frame *frame, uint64_t time)
{
    uint64_t key = vp_hash_mix(frame->address, (uintptr_t)frame->symbol);
    struct vp_late_name name;
    uint32_t size;
    if (vp_map_get(&jit->lines_given, key) || jit->lines_given.count >= MAX_OWED)
        return;
    vp_map_put(&jit->lines_given, key, 1);
    if (look_up(jit, frame->address, time, &name, &size) && name.line)
        give(jit, &jit->named, name);
}

void vp_jit_sampled(struct vp_jit *jit, const struct vp_frame *frame, uint64_t time)
{
    if (frame->image == &jit->named && (jit->sources.dump.lines.count > 0 || jit->parent))
        give_line(jit, frame, time);
    if (frame->image != &jit->unnamed)
        return;
    if (vp_jit_lacks_frame_pointers(jit) && !jit->said_frame_pointers) {
        vp_jit_note(&jit->sources, "start it with -XX:+PreserveFramePointer",
                    "the JVM's stacks end at its compiled code");
        jit->said_frame_pointers = true;
    }
    uint64_t number = vp_map_get(&jit->owed_now, frame->address);
    if (number) {
        jit->owed.at[number - 1].last = time;
    } else if (jit->owed.count < MAX_OWED) {
        vp_vec_push(&jit->owed, (struct owed){jit->unnamed.serial, frame->address, time, time,
                                              jit->unnamed.path[1] == 'j'});
        vp_map_put(&jit->owed_now, frame->address, jit->owed.count);
        jit->wants_list |= jit->sources.jvm && !vp_perfmap_find(&jit->sources.listed[0], frame->address);
    }
}
