/* big_profile SAMPLES >FILE: a made-up profile of eight threads, for measuring the writer and the views.
 * Stacks are 30 to 60 frames deep; the hottest few thousand take most samples, and new ones never cease. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "store/writer.h"
#include "unit/check.h"

enum { FUNCTIONS = 5000, CALL_PATHS = 20000, SHALLOWEST = 30, DEEPEST = 60, LEAF_PLACES = 32, THREADS = 8 };

static const struct vp_image image = {1, "/usr/bin/big", {0}, VP_IMAGE_FILE};
static char names[FUNCTIONS][32];

static struct vp_frame frame_in(uint32_t function, uint32_t offset)
{
    return (struct vp_frame){&image, names[function], function * 4096u + offset, .symbol_offset = offset};
}

/* Paths with close numbers share all but their last frames. */
static size_t fill_stack(struct vp_frame *frames, uint32_t path, uint32_t leaf_place)
{
    size_t depth = SHALLOWEST + path / 64 % (DEEPEST - SHALLOWEST + 1);
    for (size_t i = 0; i < depth; i++) {
        uint64_t seed = (uint64_t)(depth - i) << 32 | path >> VP_MIN(i, 16u);
        frames[i] = frame_in(random_below(&seed, FUNCTIONS), i ? 5 : leaf_place);
    }
    return depth;
}

int main(int argc, char **argv)
{
    uint64_t count, seed = 1, time = VP_SECOND;
    if (argc != 2 || !vp_parse_number(argv[1], 0, UINT32_MAX, &count)) {
        fputs("usage: big_profile SAMPLES >FILE\n", stderr);
        return 2;
    }
    for (unsigned i = 0; i < FUNCTIONS; i++)
        snprintf(names[i], sizeof names[i], "some_function_%u", i);
    struct vp_writer *writer = vp_writer_new(STDOUT_FILENO, true);
    vp_writer_begin(writer, time, 0, "big_profile");
    vp_writer_machine(writer, 0, &(struct vp_machine){"host", "host", "", "made up", THREADS, 999});
    vp_writer_counter(writer, 0, &(struct vp_counter){"cpu-clock", "cpu-clock", "", .frequency = 999});
    for (uint64_t i = 0; i < count; i++) {
        struct vp_frame frames[DEEPEST];
        uint32_t path = CALL_PATHS, thread = i % THREADS;
        for (int skew = 0; skew < 4; skew++)
            path = random_below(&seed, path) + 1;
        time += VP_MILLISECOND / THREADS;
        struct vp_sample sample = {.time = time, .weight = VP_MILLISECOND, .cpu = thread, .frames = frames};
        sample.task = (struct vp_task){100, 100 + thread, "big", "big", "/"};
        sample.depth = fill_stack(frames, path, random_below(&seed, LEAF_PLACES));
        vp_writer_sample(writer, &sample);
    }
    struct vp_err err;
    bool ok = vp_writer_finish(writer, time, &err);
    if (!ok)
        fprintf(stderr, "big_profile: %s\n", err.cause);
    vp_writer_free(writer);
    return ok ? 0 : 1;
}
