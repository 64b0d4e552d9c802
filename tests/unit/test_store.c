#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "query/loader.h"
#include "store/chunk.h"
#include "store/follow.h"
#include "store/writer.h"
#include "unit/check.h"

enum { DEEPEST = 40 };

static const struct vp_machine host = {"host", "host", "6.1", "perf events", 2, 999};
static const struct vp_image images[] = {
    {1, "/bin/app", {4, {1, 2, 3, 4}}, VP_IMAGE_FILE},
    {2, "[kernel]", {0}, VP_IMAGE_KERNEL},
    {3, "[jit]", {0}, VP_IMAGE_GENERATED},
};

/* The same seed gives the same samples again, to compare with what is read back. */
struct generator {
    uint64_t seed, time;
    uint32_t addresses;
    size_t count;
    struct vp_frame frames[DEEPEST];
    size_t depth;
    char names[DEEPEST][16]; /* reused, as a JIT's are */
};

static void next_frame(struct generator *g, size_t level)
{
    uint32_t image = random_below(&g->seed, 4), place = random_below(&g->seed, g->addresses);
    bool named = image < 3 && place % 5 != 0;
    snprintf(g->names[level], sizeof g->names[level], "f%u", place / 4 + random_below(&g->seed, 2));
    g->frames[DEEPEST - 1 - level] = (struct vp_frame){
        .image = image < 3 ? &images[image] : NULL,
        .symbol = named ? g->names[level] : NULL,
        .address = (image % 2 ? 0xffffffff81000000 : 0) + place,
        .symbol_offset = named ? place % 7 : 0,
        .mode = image % 2,
        .flags = image == 2,
        .unnamed = named ? VP_NAMED : VP_UNNAMED_NO_SYMBOL,
    };
}

static struct vp_sample next_sample(struct generator *g)
{
    size_t kept = random_below(&g->seed, (uint32_t)g->depth + 1), more = random_below(&g->seed, 8);
    g->depth = VP_MAX(VP_MIN(kept + more, (size_t)DEEPEST), 1u);
    for (size_t level = kept; level < g->depth; level++)
        next_frame(g, level);
    g->time += random_below(&g->seed, 2000) * VP_MICROSECOND;
    uint32_t r = (uint32_t)random_next(&g->seed);
    g->count++;
    return (struct vp_sample){
        .time = g->time + r % 3 * VP_MILLISECOND,
        .weight = r & 64 ? UINT64_MAX : r,
        .cpu = r & 1 ? VP_NO_CPU : r % 8,
        .mode = r % VP_MODE_COUNT,
        .end = r % VP_END_COUNT,
        .task = {r & 2 ? VP_NO_TASK : 7, r % 3, "app", r & 4 ? "worker" : "", "/a"},
        .frames = g->frames + DEEPEST - g->depth,
        .depth = g->depth,
    };
}

static void expect_sample(void *context, const struct vp_sample *got)
{
    struct vp_sample want = next_sample(context);
    assert_true(got->time == want.time && got->weight == want.weight && got->cpu == want.cpu);
    assert_true(got->mode == want.mode && got->end == want.end && got->depth == want.depth);
    assert_true(got->task.pid == want.task.pid && got->task.tid == want.task.tid);
    assert_string_equal(got->task.thread, want.task.thread);
    assert_string_equal(got->task.cgroup, want.task.cgroup);
    for (size_t i = 0; i < want.depth; i++) {
        const struct vp_frame *a = &got->frames[i], *b = &want.frames[i];
        assert_true(a->address == b->address && a->symbol_offset == b->symbol_offset && a->mode == b->mode);
        assert_true(a->flags == b->flags && a->unnamed == b->unnamed);
        assert_string_equal(a->symbol ? a->symbol : "-", b->symbol ? b->symbol : "-");
        assert_string_equal(a->image ? a->image->path : "-", b->image ? b->image->path : "-");
        assert_true(!a->image || !b->image || vp_build_id_equal(&a->image->build_id, &b->image->build_id));
    }
}

struct recording {
    int fd;
    struct vp_writer *writer;
    struct vp_buffer bytes;
    VP_VEC(uint64_t) flushed_at;
};

static struct recording begin(bool compress)
{
    struct recording r = {.fd = memfd_create("profile", 0)};
    r.writer = vp_writer_new(r.fd, compress);
    vp_writer_begin(r.writer, 0, 0, "test");
    vp_writer_machine(r.writer, 0, &host);
    return r;
}

static void finish(struct recording *r)
{
    struct vp_err err;
    assert_true(vp_writer_finish(r->writer, VP_SECOND, &err));
    r->bytes.count = (size_t)vp_writer_bytes(r->writer);
    vp_vec_reserve(&r->bytes, r->bytes.count);
    assert_true(vp_read_at(r->fd, 0, r->bytes.at, r->bytes.count));
}

static void drop(struct recording *r)
{
    vp_writer_free(r->writer);
    close(r->fd);
    vp_buffer_free(&r->bytes);
    vp_vec_free(&r->flushed_at);
}

static struct recording record(struct generator g, size_t samples, size_t per_chunk, bool compress)
{
    struct recording r = begin(compress);
    while (g.count < samples) {
        struct vp_sample sample = next_sample(&g);
        vp_writer_sample(r.writer, &sample);
        struct vp_err err;
        if (g.count % per_chunk == 0) {
            assert_true(vp_writer_flush(r.writer, g.time, &err));
            vp_vec_push(&r.flushed_at, vp_writer_bytes(r.writer));
        }
    }
    finish(&r);
    return r;
}

static bool load(struct vp_profile *profile, const uint8_t *bytes, size_t count)
{
    VP_CLOSED int fd = memfd_create("profile", 0);
    assert_true(vp_write_all(fd, bytes, count) && lseek(fd, 0, SEEK_SET) == 0);
    struct vp_err err;
    return vp_profile_read(profile, fd, &err);
}

static bool follow(struct generator *expected, const struct vp_buffer *bytes, size_t piece, bool compressed)
{
    struct vp_follower *follower =
        vp_follower_new(&(struct vp_follow_ops){.sample = expect_sample}, expected, compressed);
    struct vp_err err;
    bool ok = true;
    for (size_t at = 0; ok && at < bytes->count; at += piece)
        ok = vp_follower_feed(follower, bytes->at + at, VP_MIN(piece, bytes->count - at), &err);
    ok = ok && vp_follower_complete(follower);
    vp_follower_free(follower);
    return ok;
}

TEST(samples_come_back_as_written_in_pieces_of_any_size)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        struct generator g = {.seed = seed, .addresses = 1u << seed};
        VP_SCOPED(drop) struct recording r = record(g, 3000, 500, seed % 2);
        assert_true(follow(&g, &r.bytes, (size_t)(seed * seed * seed), true));
        assert_int_equal(g.count, 3000);
    }
}

TEST(compression_is_refused_where_it_is_not_allowed)
{
    struct generator g = {.seed = 1, .addresses = 8};
    VP_SCOPED(drop) struct recording r = record(g, 500, 500, true);
    assert_false(follow(&g, &r.bytes, 4096, false));
    assert_int_equal(g.count, 0);
}

TEST(a_cut_at_any_byte_keeps_every_whole_chunk)
{
    VP_SCOPED(drop) struct recording r = record((struct generator){.seed = 2, .addresses = 8}, 100, 20, true);
    for (size_t length = 0; length <= r.bytes.count; length++) {
        VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
        assert_true(load(&profile, r.bytes.at, length));
        assert_int_equal(profile.samples.count, 20 * vp_vec_upper_bound(&r.flushed_at, length));
        assert_int_equal(vp_profile_complete(&profile), length == r.bytes.count);
        assert_null(profile.damage);
    }
}

TEST(a_changed_byte_is_noticed_and_gives_no_wrong_sample)
{
    struct generator start = {.seed = 3, .addresses = 8};
    VP_SCOPED(drop) struct recording r = record(start, 60, 20, false);
    for (size_t at = 0; at < r.bytes.count; at++) {
        struct generator g = start;
        VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
        r.bytes.at[at] ^= 1 << at % 8;
        assert_false(follow(&g, &r.bytes, 1000, true));
        assert_int_equal(load(&profile, r.bytes.at, r.bytes.count), at >= VP_FILE_HEADER_SIZE);
        assert_false(vp_profile_complete(&profile));
        r.bytes.at[at] ^= 1 << at % 8;
    }
}

TEST(damage_costs_only_its_own_segment)
{
    struct generator g = {.seed = 4, .addresses = 100000};
    VP_SCOPED(drop) struct recording r = record(g, 80000, 1000, true);
    assert_true(follow(&g, &r.bytes, 100000, true));
    assert_int_equal(g.count, 80000);

    r.bytes.at[VP_FILE_HEADER_SIZE + 1] ^= 1;
    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    assert_true(load(&profile, r.bytes.at, r.bytes.count));
    assert_in_range(profile.samples.count, 40000, 79000);
    assert_true(profile.finished && profile.damaged_parts == 1);
    assert_string_equal(profile.machines.at[0].name, "host");
    const struct vp_frame *last =
        vp_profile_leaf(&profile, profile.samples.at[profile.samples.count - 1].stack);
    assert_true(last->address == g.frames[DEEPEST - g.depth].address);
}

static void write_stack(struct recording *r, const struct vp_frame *frames, size_t depth)
{
    vp_writer_sample(r->writer,
                     &(struct vp_sample){.task = {1, 1, "", "", ""}, .frames = frames, .depth = depth});
}

TEST(a_late_name_reaches_only_earlier_frames_in_its_range)
{
    VP_SCOPED(drop) struct recording r = begin(true);
    struct vp_frame inside = {.image = &images[2], .address = 0x1004, .unnamed = VP_UNNAMED_ANONYMOUS_CODE};
    struct vp_frame outside = inside;
    outside.address = 0x1010;
    write_stack(&r, &inside, 1);
    write_stack(&r, &outside, 1);
    vp_writer_late_name(r.writer, &(struct vp_late_name){&images[2], 0x1000, 0x10, .symbol = "first"});
    write_stack(&r, &inside, 1);
    vp_writer_late_name(r.writer, &(struct vp_late_name){&images[2], 0x1002, 4, .symbol = "second"});
    write_stack(&r, &inside, 1);
    vp_writer_late_name(r.writer,
                        &(struct vp_late_name){&images[1], 0x1000, 0x100, .symbol = "another image's"});
    finish(&r);

    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    assert_true(load(&profile, r.bytes.at, r.bytes.count));
    static const char *const expected[] = {"first", "-", "second", "-"};
    for (size_t i = 0; i < VP_COUNT(expected); i++) {
        const char *symbol = vp_profile_leaf(&profile, profile.samples.at[i].stack)->symbol;
        assert_string_equal(symbol ? symbol : "-", expected[i]);
    }
}

TEST(the_writer_stays_within_the_readers_limits)
{
    enum { DEPTH = VP_MAX_STACK_DEPTH + 10, LONG_NAMES = 1100, NAME_SIZE = VP_MAX_STRING + 2 * LONG_NAMES };
    VP_SCOPED(drop) struct recording r = begin(true);
    VP_FREED struct vp_frame *frames = vp_alloc(DEPTH, sizeof *frames);
    VP_FREED char *name = vp_alloc(NAME_SIZE + 1, 1);
    memset(name, 'x', NAME_SIZE);
    for (size_t i = 0; i < DEPTH; i++)
        frames[i] = (struct vp_frame){.symbol = "recurse"};
    write_stack(&r, frames, DEPTH);
    for (size_t i = 0; i < LONG_NAMES; i++)
        frames[i] = (struct vp_frame){.symbol = name, .address = i};
    write_stack(&r, frames, LONG_NAMES);
    write_stack(&r, frames, 2);
    finish(&r);

    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    assert_true(load(&profile, r.bytes.at, r.bytes.count) && vp_profile_complete(&profile));
    assert_int_equal(profile.samples.count, 2);
    assert_int_equal(profile.contexts.at[0].end, VP_END_TOO_DEEP);
    assert_int_equal(profile.losses.count, 1);
}

TEST(a_compression_bomb_is_refused)
{
    VP_FREED uint8_t *zeros = vp_alloc(VP_MIB, 1);
    uint8_t bomb[1024];
    size_t length = ZSTD_compress(bomb, sizeof bomb, zeros, VP_MIB, 3);
    assert_false(ZSTD_isError(length));
    VP_SCOPED(vp_buffer_free) struct vp_buffer out = {0};
    ZSTD_DCtx *decompressor = ZSTD_createDCtx();
    assert_false(vp_chunk_expand(&out, bomb, length, decompressor));
    assert_true(out.capacity < VP_MIB / 4);
    ZSTD_freeDCtx(decompressor);
}

TEST(a_failed_write_sticks_and_names_its_remedy)
{
    VP_CLOSED int fd = open("/dev/full", O_WRONLY);
    struct vp_writer *writer = vp_writer_new(fd, true);
    struct vp_err err;
    assert_false(vp_writer_flush(writer, 1, &err));
    assert_false(vp_writer_finish(writer, 2, &err));
    assert_non_null(strstr(err.cause, "No space"));
    assert_non_null(strstr(err.remedy, "space"));
    vp_writer_free(writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_come_back_as_written_in_pieces_of_any_size),
        cmocka_unit_test(compression_is_refused_where_it_is_not_allowed),
        cmocka_unit_test(a_cut_at_any_byte_keeps_every_whole_chunk),
        cmocka_unit_test(a_changed_byte_is_noticed_and_gives_no_wrong_sample),
        cmocka_unit_test(damage_costs_only_its_own_segment),
        cmocka_unit_test(a_late_name_reaches_only_earlier_frames_in_its_range),
        cmocka_unit_test(the_writer_stays_within_the_readers_limits),
        cmocka_unit_test(a_compression_bomb_is_refused),
        cmocka_unit_test(a_failed_write_sticks_and_names_its_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
