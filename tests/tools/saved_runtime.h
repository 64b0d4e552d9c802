/* saved_runtime.h: one sample of a runtime, with all that its reader asked for. It is a row of records, each
 * a struct saved_header and its bytes. Any bytes can be replayed. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "capture/ranges.h"
#include "runtime/runtime.h"
#include "unwind/arch.h"

enum saved_kind {
    SAVED_TITLE,   /* its address is the bias */
    SAVED_EXPORTS, /* its address is the ABI */
    SAVED_FILE,    /* these two come in lines */
    SAVED_LIVE,
    SAVED_COPIED,
    SAVED_FRAME, /* a struct saved_frame, and the symbol if it has one */
    SAVED_WHOLE,
    SAVED_PC_LAGS,
};
enum { SAVED_LINE = 64 };

struct saved_header {
    uint64_t address;
    uint32_t kind, length;
};

struct saved_frame {
    struct vp_registers registers;
    uint32_t own, in_file;
};

static inline void print_runtime_frames(FILE *out, const struct vp_runtime_sample *sample)
{
    size_t next = 0;
    for (size_t i = 0; i <= sample->depth; i++) {
        for (; next < sample->added.count && sample->added.at[next].native <= i; next++) {
            const struct vp_frame *frame = &sample->added.at[next].frame;
            const char *slash = strrchr(frame->image->path, '/');
            fprintf(out, "  %s_[%c] %s:%" PRIu64 "\n", frame->symbol ? frame->symbol : "?",
                    frame->flags & VP_FRAME_JIT ? 'j' : 's', slash ? slash + 1 : frame->image->path,
                    frame->address);
        }
        if (i < sample->depth && sample->native[i].fate == VP_KEPT)
            fprintf(out, "  %s\n", sample->native[i].frame.symbol ? sample->native[i].frame.symbol : "?");
    }
}

/* Takes a new reader through the sample, as the walk would, and prints the frames that views show. */
static inline void run_runtime(FILE *out, const struct vp_runtime *runtime, const struct vp_binary *binary,
                               uint64_t bias, struct vp_runtime_sample sample)
{
    char version[VP_VERSION_TEXT] = "";
    void *build = runtime->open(binary, version);
    if (!build) {
        fprintf(out, "%s %s is not known\n", runtime->title, version);
        return;
    }
    void *state = runtime->attach(build, bias);
    struct vp_capture_program steps;
    struct vp_builder b = vp_builder_on(&steps);
    if (runtime->write_capture)
        runtime->write_capture(state, &b);
    if (!vp_builder_finish_process(&b, &(struct vp_process_program){0}))
        fputs("its capture program is too large\n", out);

    VP_SCOPED(vp_functions_free) struct vp_functions functions = {0};
    struct vp_native_frame *native = sample.native;
    size_t depth = sample.depth;
    sample.functions = &functions;
    sample.memory.allowance = VP_READS_PER_STACK;
    sample.memory.last = NULL;
    sample.depth = 0;
    memset(&sample.added, 0, sizeof sample.added);
    for (size_t i = 0; runtime->step && i < depth; i++) {
        struct vp_registers caller = {0};
        enum vp_stack_end end = VP_END_COMPLETE;
        sample.in_own_file = native[i].own;
        if ((!native[i].own && native[i].frame.image) ||
            !runtime->step(state, &sample, native[i].registers, i == 0, &caller, &end))
            continue;
        const struct vp_arch *arch = vp_arch_of(binary->abi);
        if (end != VP_END_COMPLETE ||
            (i + 1 < depth && (caller.value[arch->sp] != vp_native_sp(&native[i + 1]) ||
                               caller.value[arch->pc] != native[i + 1].registers->value[arch->pc])))
            fprintf(out, "the step out of frame %zu differs\n", i);
    }
    sample.depth = depth;
    fprintf(out, "%s\n", vp_stack_end_reason(runtime->name(state, &sample))->key);
    print_runtime_frames(out, &sample);
    vp_vec_free(&sample.added);
    runtime->detach(state);
    runtime->close(build);
}

static inline bool read_saved_lines(void *lines, uint64_t address, void *out, size_t count)
{
    for (size_t done = 0, part; done < count; done += part) {
        size_t into = (size_t)((address + done) % SAVED_LINE);
        const uint8_t *line = vp_map_get_pointer(lines, address + done - into);
        if (!line)
            return false;
        part = VP_MIN(count - done, SAVED_LINE - into);
        memcpy((char *)out + done, line + into, part);
    }
    return true;
}

static inline bool read_saved_live(void *lines, uint64_t address, void *out, size_t count, bool anew)
{
    (void)anew;
    return read_saved_lines(lines, address, out, count);
}

static inline void replay_runtime(FILE *out, const uint8_t *data, size_t size)
{
    static const struct vp_image file = {.path = "file"};
    const struct vp_runtime *runtime = NULL;
    VP_SCOPED(vp_map_free) struct vp_map file_lines = {0}, live_lines = {0};
    VP_SCOPED(vp_arena_free) struct vp_arena arena = {0};
    VP_FREED vp_windows windows = {0};
    VP_FREED VP_VEC(struct vp_native_frame) native = {0};
    struct vp_binary binary = {.file = {read_saved_lines, &file_lines, UINT64_MAX}};
    struct vp_runtime_sample sample = {.memory = {.read = read_saved_live, .context = &live_lines}};
    uint64_t bias = 0;
    for (struct vp_cursor in = vp_cursor_on(data, size); vp_cursor_left(&in) > 0;) {
        uint64_t address = vp_cursor_u64(&in), kind = vp_cursor_u32(&in);
        struct vp_cursor body = vp_cursor_slice(&in, vp_cursor_u32(&in));
        if (kind == SAVED_TITLE) {
            const char *title = vp_cursor_string(&body);
            for (const struct vp_runtime *const *each = vp_runtimes; *each; each++)
                runtime = strcmp((*each)->title, title) == 0 ? *each : runtime;
            bias = address;
        } else if (kind == SAVED_EXPORTS && !binary.abi) {
            vp_exports_decode(&binary.exports, body);
            binary.abi = (uint32_t)address;
        } else if ((kind == SAVED_FILE || kind == SAVED_LIVE) && body.length == SAVED_LINE) {
            vp_map_put_pointer(kind == SAVED_FILE ? &file_lines : &live_lines, address, (void *)body.base);
        } else if (kind == SAVED_COPIED) {
            vp_vec_push(&windows, (struct vp_stack_window){address, body.base, body.length, NULL});
        } else if (kind == SAVED_FRAME && body.length >= sizeof(struct saved_frame) &&
                   vp_arch_of(binary.abi)) {
            struct saved_frame *saved = vp_arena_copy(&arena, body.base, body.length);
            const char *symbol = (const char *)(saved + 1);
            saved->registers.abi = binary.abi;
            struct vp_frame frame = {saved->in_file ? &file : NULL, *symbol ? symbol : NULL,
                                     .address = address};
            vp_vec_push(&native,
                        (struct vp_native_frame){frame, address, &saved->registers, .own = saved->own});
        }
        sample.whole |= kind == SAVED_WHOLE;
        sample.pc_lags |= kind == SAVED_PC_LAGS;
    }
    sample.memory.copied = vp_link_windows(&windows);
    sample.native = native.at;
    sample.depth = native.count;
    if (runtime && native.count > 0)
        run_runtime(out, runtime, &binary, bias, sample);
    vp_exports_free(&binary.exports);
}
