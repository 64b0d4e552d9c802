#include "process/jit.h"

#include <unistd.h>

#include "base/clock.h"
#include "process/jit_sources.h"

/* A short program may write its map and remove it again within the recorder's usual tick. */
#define QUICK_POLL (5 * VP_MILLISECOND)
#define EAGER_FOR VP_SECOND
#define FOLLOWING_POLL (20 * VP_MILLISECOND)
#define EPOCH (200 * VP_MILLISECOND)
#define JVM_RECHECK (2 * VP_SECOND)
#define LAST_WAIT (2 * VP_SECOND)
enum { MAX_PENDING = 1 << 17, MAX_EXAMPLES = 4096, MAX_ANCESTORS = 16 };

/* The frames at one address that wait for a late name. Time is cut into epochs, and the unnamed frames of
 * each have an image of their own, so that a late name cannot reach frames from another epoch. */
struct pending {
    uint64_t serial, address, first, last;
    bool has_source; /* which of the two paths its image has */
};

/* The unnamed frames in the daemon's closed files. Those files list them all, so we keep only enough examples
 * to tell when new names make it worth reading the files again. */
struct backlog {
    struct vp_map examples; /* from an address to the time of its first sample */
    uint64_t since, until;
    bool has_others;
};

struct vp_jit {
    struct vp_jits *jits;
    struct vp_jit_sources sources;
    struct vp_jit *parent;
    size_t users, ancestors;
    struct vp_image named, unnamed;
    VP_VEC(struct pending) pending;
    struct vp_map pending_now; /* this epoch's, from an address to an index + 1 */
    struct vp_map lines_given;
    struct backlog backlog;
    struct vp_generated_rules rules;
    uint64_t first_code, looked, settled;
    bool active, news, wants_list, said_frame_pointers, exited;
    bool just_exited; /* and its backlog has not been reviewed since */
    bool lingers;     /* its last user is gone, but its map is still being read */
};

struct vp_jits {
    struct vp_jit_context context;
    VP_VEC(struct vp_jit *) active;
    struct vp_overdue_taker taker;
    bool finished;
};

static struct vp_image new_image(bool has_source)
{
    return vp_image_new(has_source ? "[jit]" : "[anon]", VP_IMAGE_GENERATED);
}

bool vp_jit_has_names(const struct vp_jit *jit)
{
    return jit->sources.generator->jvm || jit->sources.dump_file.file || jit->sources.map.lines > 0;
}

static bool look_up(struct vp_jit *jit, uint64_t address, uint64_t time, struct vp_late_name *out,
                    uint32_t *size)
{
    for (; jit; time = VP_MIN(time, jit->sources.generator->born), jit = jit->parent) {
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
    return jit->sources.map_lags && !jit->sources.map_file.stalled;
}

bool vp_jit_late_name(struct vp_jit *jit, uint64_t address, uint64_t first, uint64_t last,
                      struct vp_late_name *out)
{
    struct vp_late_name earlier;
    uint32_t size;
    return look_up(jit, address, last, out, &size) && look_up(jit, address, first, &earlier, &size) &&
           strcmp(earlier.symbol, out->symbol) == 0;
}

/* Gives the late name if it is known. False if one may yet come. */
static bool name_late(struct vp_jit *jit, const struct pending *pending, bool last_chance)
{
    struct vp_late_name name;
    uint32_t size;
    if (!last_chance && !vp_jit_is_current(&jit->sources, pending->last))
        return false;
    if (!look_up(jit, pending->address, pending->last, &name, &size))
        return jit->sources.generator->jvm && jit->sources.listed_at;
    struct vp_image image = {pending->serial, pending->has_source ? "[jit]" : "[anon]",
                             .kind = VP_IMAGE_GENERATED};
    if (vp_jit_late_name(jit, pending->address, pending->first, pending->last, &name))
        give(jit, &image, name);
    return true;
}

static void add_to_backlog(struct backlog *backlog, const struct pending *pending, uint64_t until)
{
    backlog->since = backlog->since ? VP_MIN(backlog->since, pending->first) : pending->first;
    backlog->until = until;
    if (backlog->examples.count >= MAX_EXAMPLES)
        backlog->has_others = true;
    else if (!vp_map_get(&backlog->examples, pending->address))
        vp_map_put(&backlog->examples, pending->address, pending->first);
}

/* Hands over the closed files' samples if there are new names for them. While the process runs, only those
 * from the first example that has one. */
static void review_backlog(struct vp_jit *jit, bool at_end)
{
    struct backlog *backlog = &jit->backlog;
    if (!backlog->since || jit->sources.map_lags ||
        jit->sources.listed_at /* a JVM lists only its present code */)
        return;
    uint64_t since = at_end && backlog->has_others && vp_jit_has_names(jit) ? backlog->since : UINT64_MAX;
    backlog->has_others &= since == UINT64_MAX;
    struct vp_map left = {0};
    size_t position = 0;
    for (const struct vp_map_slot *slot; (slot = vp_map_next(&backlog->examples, &position));) {
        if (vp_jit_late_name(jit, slot->key, slot->value, slot->value, &(struct vp_late_name){0}))
            since = VP_MIN(since, slot->value);
        else
            vp_map_put(&left, slot->key, slot->value);
    }
    vp_map_free(&backlog->examples);
    backlog->examples = left;
    if (since == UINT64_MAX)
        return;
    const struct vp_overdue_taker *taker = &jit->jits->taker;
    jit->users++;
    taker->take(taker->context, (struct vp_overdue){jit, jit->sources.generator->pid, since, backlog->until});
}

static void settle(struct vp_jit *jit, bool last_chance)
{
    vp_vec_filter(pending, &jit->pending, !name_late(jit, pending, last_chance) && !last_chance);
    jit->news = false;
}

static void end_epoch(struct vp_jit *jit, uint64_t now)
{
    vp_map_free(&jit->pending_now);
    jit->unnamed = new_image(vp_jit_has_names(jit));
    jit->settled = now;
}

static void look_for_map(struct vp_jit *jit, uint64_t now)
{
    vp_jit_look_for_map(&jit->sources);
    jit->news |= vp_jit_read_files(&jit->sources, false);
    jit->looked = now;
}

/* A JVM is asked soon while it runs code that its last map lacks, and otherwise now and then, in case code
 * has been replaced. */
static bool is_time_to_ask(const struct vp_jit *jit, uint64_t now)
{
    const struct vp_jit_sources *sources = &jit->sources;
    const struct vp_generator *generator = sources->generator;
    if (!generator->jvm || generator->jvm == VP_JVM_REFUSED || sources->dump_file.file || jit->exited ||
        jit->pending.count == 0)
        return false;
    if (generator->jvm != VP_JVM_IDLE || !sources->listed_at)
        return true;
    uint64_t cost = sources->listed_at > generator->jvm_asked ? sources->listed_at - generator->jvm_asked : 0;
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

bool vp_jit_is_followed(const struct vp_jit *jit, uint64_t now)
{
    return jit->active && !jit->exited && now < VP_MAX(jit->first_code, jit->rules.last_used) + EAGER_FOR;
}

static uint64_t poll_one(struct vp_jit *jit, uint64_t now)
{
    struct vp_jit_sources *sources = &jit->sources;
    bool lacks_map = !vp_jit_has_names(jit) && !sources->map_file.file && !jit->exited;
    bool eager = lacks_map && now - jit->first_code < EAGER_FOR;
    uint64_t interval = VP_MAX(QUICK_POLL, (eager ? now - jit->first_code : EAGER_FOR) / 8);
    /* Samples that wait for names need the map too, even if no further sample comes to ask for it. */
    if ((eager || (lacks_map && jit->pending.count > 0)) && now - jit->looked >= interval)
        look_for_map(jit, now);
    vp_map_file_tidy(&sources->map);
    jit->news |= vp_jit_read_files(sources, false);
    if (sources->map_lags)
        return vp_jit_is_reading(jit) ? now : UINT64_MAX;
    if (jit->just_exited)
        review_backlog(jit, true);
    jit->just_exited = false;
    bool asking = is_time_to_ask(jit, now);
    if (asking)
        ask_jvm(jit, now);
    /* With a late jitdump file, short epochs tell apart the functions that follow one another at an address.
     */
    if (jit->pending.count > 0 && now - jit->settled >= EPOCH && (jit->news || sources->dump_file.file)) {
        if (jit->news)
            settle(jit, false);
        end_epoch(jit, now);
    }
    uint64_t due = asking ? now + QUICK_POLL : eager ? now + interval : UINT64_MAX;
    return jit->rules.last_used && vp_jit_is_followed(jit, now) ? VP_MIN(due, now + FOLLOWING_POLL) : due;
}

static void release_lingering(struct vp_jits *jits)
{
    for (size_t i = 0; i < jits->active.count; i++) {
        struct vp_jit *jit = jits->active.at[i];
        if (jit->lingers && (jits->finished || !vp_jit_is_reading(jit))) {
            jit->lingers = false;
            vp_jit_release(jit);
            i = SIZE_MAX; /* the list has changed */
        }
    }
}

uint64_t vp_jits_poll(struct vp_jits *jits)
{
    uint64_t now = vp_now(), next = UINT64_MAX;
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
    if (jit->pending.count == 0 && !jit->backlog.since)
        return true;
    /* It may have written a map of its own accord. */
    if (jit->sources.generator->jvm && !jit->sources.listed_at)
        jit->sources.generator->ops->leave_jvm(jit->sources.generator);
    vp_jit_look_for_map(&jit->sources);
    do
        vp_jit_read_files(&jit->sources, true);
    while (vp_jit_is_reading(jit) && vp_now() < deadline);
    if (vp_jit_is_reading(jit))
        return false;
    settle(jit, true);
    end_epoch(jit, vp_now());
    review_backlog(jit, true);
    return true;
}

void vp_jits_finish(struct vp_jits *jits, uint64_t patience)
{
    uint64_t began = vp_now();
    for (bool waiting = true; waiting && vp_now() < began + LAST_WAIT;) {
        waiting = false;
        VP_EACH (each, &jits->active) {
            struct vp_jit *jit = *each;
            if (!is_time_to_ask(jit, UINT64_MAX) || jit->sources.listed_at > began ||
                !jit->sources.generator->ops->refresh(jit->sources.generator))
                continue;
            waiting = true;
            if (vp_jit_ask_jvm(&jit->sources))
                settle(jit, true);
        }
        if (waiting)
            usleep(1000);
    }
    VP_EACH (jit, &jits->active)
        if (!finish_one(*jit, began + patience))
            vp_jit_note(&(*jit)->sources, VP_SMALLER_MAP,
                        "its perf map took too long to read, so it names nothing more");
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
        if (jit->pending.count == 0 && !jit->backlog.since)
            continue;
        look_for_map(jit, vp_now());
        review_backlog(jit, jit->exited);
        size_t kept = 0;
        VP_EACH (pending, &jit->pending) {
            if (pending->first < time && !name_late(jit, pending, !jit->sources.generator->jvm))
                add_to_backlog(&jit->backlog, pending, time);
            if (pending->last >= time)
                jit->pending.at[kept++] = *pending;
        }
        jit->pending.count = kept;
        end_epoch(jit, vp_now());
    }
}

struct vp_jits *vp_jits_new(const struct vp_sink *sink)
{
    struct vp_jits *jits = vp_new(struct vp_jits);
    jits->context = (struct vp_jit_context){.sink = *sink, .began = vp_now()};
    return jits;
}

void vp_jits_free(struct vp_jits *jits)
{
    if (!jits)
        return;
    vp_vec_free(&jits->active);
    free(jits);
}

struct vp_jit *vp_jit_new(struct vp_jits *jits, struct vp_generator *generator, struct vp_jit *parent)
{
    struct vp_jit *jit = vp_new(struct vp_jit);
    *jit = (struct vp_jit){.jits = jits, .users = 1, .named = new_image(true), .unnamed = new_image(false)};
    jit->sources = (struct vp_jit_sources){.context = &jits->context, .generator = generator};
    if (parent && parent->ancestors < MAX_ANCESTORS) {
        jit->parent = parent;
        jit->ancestors = parent->ancestors + 1;
        parent->users++;
    }
    return jit;
}

struct vp_generator *vp_jit_generator(const struct vp_jit *jit)
{
    return jit->sources.generator;
}

struct vp_generated_rules *vp_jit_rules(struct vp_jit *jit)
{
    return &jit->rules;
}

struct vp_jit *vp_jit_use(struct vp_jit *jit)
{
    if (jit)
        jit->users++;
    return jit;
}

void vp_jit_release(struct vp_jit *jit)
{
    while (jit && --jit->users == 0) {
        if (!jit->jits->finished && !finish_one(jit, 0)) {
            jit->lingers = true;
            jit->users++;
        }
        if (jit->users > 0) /* or the taker of its backlog has it now */
            return;
        VP_FREED struct vp_jit *done = jit;
        VP_EACH (other, &done->jits->active)
            if (*other == done)
                *other = done->jits->active.at[--done->jits->active.count];
        vp_jit_sources_free(&done->sources);
        vp_generated_rules_free(&done->rules);
        vp_vec_free(&done->pending);
        vp_map_free(&done->pending_now);
        vp_map_free(&done->lines_given);
        vp_map_free(&done->backlog.examples);
        jit = done->parent;
    }
}

/* Only a process that has such code is looked at. */
static void activate(struct vp_jit *jit, uint32_t tid)
{
    struct vp_jits *jits = jit->jits;
    jit->sources.generator->tid = tid;
    if (jit->active)
        return;
    jit->active = true;
    jit->first_code = jit->settled = vp_now();
    vp_vec_push(&jits->active, jit);
    look_for_map(jit, jit->first_code);
}

void vp_jit_maps_code(struct vp_jit *jit, uint32_t tid)
{
    activate(jit, tid);
}

void vp_jit_maps_dump(struct vp_jit *jit, uint32_t tid, struct vp_growing_file *file)
{
    activate(jit, tid);
    vp_jit_take_dump(&jit->sources, file);
    jit->news |= vp_jit_read_files(&jit->sources, false);
    end_epoch(jit, vp_now());
}

void vp_jit_catch_up(struct vp_jit *jit)
{
    for (; jit; jit = jit->parent)
        poll_one(jit, vp_now());
}

void vp_jit_exits(struct vp_jit *jit)
{
    if (jit->active && !jit->sources.map_file.file)
        look_for_map(jit, vp_now());
    jit->exited = jit->just_exited = true;
}

void vp_jit_name(struct vp_jit *jit, uint32_t tid, uint64_t time, struct vp_frame *frame)
{
    uint64_t address = frame->address;
    activate(jit, tid);
    struct vp_late_name name;
    bool current = vp_jit_is_current(&jit->sources, time);
    bool found = current && look_up(jit, address, time, &name, &frame->symbol_size);
    if (current && !found && time > jit->looked + (!jit->sources.map_file.file ? 0 : EPOCH)) {
        look_for_map(jit, vp_now());
        found = look_up(jit, address, time, &name, &frame->symbol_size);
    }
    if (!found && jit->unnamed.path[1] != 'j' && vp_jit_has_names(jit))
        end_epoch(jit, vp_now());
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
    if (vp_map_get(&jit->lines_given, key) || jit->lines_given.count >= MAX_PENDING)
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
    if (jit->sources.generator->frame_pointers == VP_FRAME_POINTERS_OMITTED && !jit->said_frame_pointers) {
        vp_jit_note(&jit->sources, "start it with -XX:+PreserveFramePointer",
                    "the JVM's stacks end at its compiled code");
        jit->said_frame_pointers = true;
    }
    uint64_t number = vp_map_get(&jit->pending_now, frame->address);
    if (number) {
        jit->pending.at[number - 1].last = time;
    } else if (jit->pending.count < MAX_PENDING) {
        vp_vec_push(&jit->pending, (struct pending){jit->unnamed.serial, frame->address, time, time,
                                                    jit->unnamed.path[1] == 'j'});
        vp_map_put(&jit->pending_now, frame->address, jit->pending.count);
        jit->wants_list |=
            jit->sources.generator->jvm && !vp_perfmap_find(&jit->sources.listed[0], frame->address);
    }
}
