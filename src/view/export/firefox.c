/* The Firefox Profiler's processed format, version 55, in which each thread has tables of its own. */
#include <inttypes.h>

#include "base/clock.h"
#include "view/export/export.h"
#include "view/export/threads.h"
#include "view/json.h"

enum { OTHER, USER, KERNEL, HYPERVISOR, JIT, IDLE };
static const char *const categories[][2] = {
    [OTHER] = {"Other", "grey"},     [USER] = {"User", "yellow"},
    [KERNEL] = {"Kernel", "orange"}, [HYPERVISOR] = {"Hypervisor", "purple"},
    [JIT] = {"JIT", "green"},        [IDLE] = {"Idle", "transparent"}};

typedef VP_VEC(int64_t) column; /* -1 is null */

/* A frame and its function share a row. */
struct tables {
    struct vp_intern strings, functions;
    struct vp_map frame_rows, stack_rows, resource_rows;
    column stack, stack_frame, stack_prefix, function, line, category, name, file, resource, library,
        resource_name;
};

struct exporter {
    FILE *out;
    struct vp_tracks tracks;
    struct vp_intern libraries;
};

static int64_t number_of(struct vp_intern *texts, const char *text)
{
    return vp_intern(texts, text, strlen(text), NULL);
}

static int64_t resource_row(struct exporter *exporter, struct tables *tables, const char *image)
{
    uint64_t library = (uint64_t)number_of(&exporter->libraries, *image ? image : "[virtprof]");
    if (!vp_map_get(&tables->resource_rows, library)) {
        vp_vec_push(&tables->library, (int64_t)library);
        vp_vec_push(&tables->resource_name,
                    number_of(&tables->strings, vp_intern_at(&exporter->libraries, (uint32_t)library)));
        vp_map_put(&tables->resource_rows, library, tables->library.count);
    }
    return (int64_t)vp_map_get(&tables->resource_rows, library) - 1;
}

static int64_t function_row(struct exporter *exporter, struct tables *tables,
                            const struct vp_track_frame *frame)
{
    const char *key[] = {frame->name, frame->image};
    bool added;
    uint32_t row = vp_intern(&tables->functions, key, sizeof key, &added);
    if (added) {
        vp_vec_push(&tables->name, number_of(&tables->strings, frame->name));
        vp_vec_push(&tables->resource, resource_row(exporter, tables, frame->image));
        vp_vec_push(&tables->file, frame->line ? (int64_t)number_of(&tables->strings, frame->image) : -1);
    }
    return row;
}

static uint64_t frame_row(struct exporter *exporter, struct tables *tables, uint32_t number, bool idle)
{
    uint64_t key = (uint64_t)number << 1 | idle;
    if (!vp_map_get(&tables->frame_rows, key)) {
        const struct vp_track_frame *frame = vp_intern_at(&exporter->tracks.frames, number);
        vp_vec_push(&tables->function, function_row(exporter, tables, frame));
        vp_vec_push(&tables->line, frame->line ? (int64_t)frame->line : -1);
        vp_vec_push(&tables->category, idle                                ? IDLE
                                       : frame->jit                        ? JIT
                                       : frame->mode == VP_MODE_USER       ? USER
                                       : frame->mode == VP_MODE_KERNEL     ? KERNEL
                                       : frame->mode == VP_MODE_HYPERVISOR ? HYPERVISOR
                                                                           : OTHER);
        vp_map_put(&tables->frame_rows, key, tables->function.count);
    }
    return vp_map_get(&tables->frame_rows, key) - 1;
}

static void fill_tables(struct exporter *exporter, struct tables *tables, const struct vp_track *track)
{
    VP_FREED vp_track_stack stack = {0};
    VP_EACH (sample, &track->samples) {
        const struct vp_context *context =
            &exporter->tracks.selection->profile->contexts.at[(*sample)->context];
        vp_tracks_stack(&exporter->tracks, *sample, &stack);
        uint64_t row = 0; /* plus one */
        while (stack.count > 0) {
            uint64_t frame =
                frame_row(exporter, tables, stack.at[--stack.count], context->mode == VP_MODE_IDLE);
            uint64_t key = row << 32 | frame;
            if (!vp_map_get(&tables->stack_rows, key)) {
                vp_vec_push(&tables->stack_frame, (int64_t)frame);
                vp_vec_push(&tables->stack_prefix, (int64_t)row - 1);
                vp_map_put(&tables->stack_rows, key, tables->stack_frame.count);
            }
            row = vp_map_get(&tables->stack_rows, key);
        }
        vp_vec_push(&tables->stack, (int64_t)row - 1);
    }
}

/* Frees it too. */
static void write_column(FILE *out, const char *name, column *values)
{
    fprintf(out, ",\"%s\":[", name);
    VP_EACH (value, values)
        fprintf(out, *value < 0 ? "%snull" : "%s%" PRId64, value == values->at ? "" : ",", *value);
    fputc(']', out);
    vp_vec_free(values);
}

/* Columns that hold one value throughout; `names` has a space after each. */
static void write_constants(FILE *out, const char *names, const char *value, size_t count)
{
    for (const char *end; (end = strchr(names, ' ')); names = end + 1) {
        fprintf(out, ",\"%.*s\":[", (int)(end - names), names);
        for (size_t i = 0; i < count; i++)
            fprintf(out, "%s%s", i ? "," : "", value);
        fputc(']', out);
    }
}

/* Ends the table before it, and returns its length. */
static size_t begin_table(FILE *out, const char *name, size_t length)
{
    fprintf(out, "},\n\"%s\":{\"length\":%zu", name, length);
    return length;
}

static void write_samples(FILE *out, const struct vp_profile *profile, const struct vp_track *track,
                          struct tables *tables)
{
    fprintf(out, ",\n\"samples\":{\"length\":%zu,\"weightType\":\"samples\",\"time\":[",
            track->samples.count);
    VP_EACH (sample, &track->samples)
        fprintf(out, "%s%.3f", sample == track->samples.at ? "" : ",",
                1e3 * vp_seconds((*sample)->time - VP_MIN(profile->start, (*sample)->time)));
    fputs("],\"weight\":[", out);
    VP_EACH (sample, &track->samples)
        vp_json_worth(out, sample == track->samples.at ? "" : ",", vp_sample_worth(profile, *sample));
    fputc(']', out);
    write_column(out, "stack", &tables->stack);
}

static void write_tables(FILE *out, struct tables *tables)
{
    begin_table(out, "stackTable", tables->stack_frame.count);
    write_column(out, "frame", &tables->stack_frame);
    write_column(out, "prefix", &tables->stack_prefix);
    size_t count = begin_table(out, "frameTable", tables->function.count);
    write_column(out, "func", &tables->function);
    write_column(out, "category", &tables->category);
    write_constants(out, "address ", "-1", count);
    write_constants(out, "inlineDepth subcategory ", "0", count);
    write_column(out, "line", &tables->line);
    write_constants(out, "nativeSymbol innerWindowID column ", "null", count);
    count = begin_table(out, "funcTable", tables->name.count);
    write_column(out, "name", &tables->name);
    write_column(out, "resource", &tables->resource);
    write_constants(out, "isJS relevantForJS ", "false", count);
    write_column(out, "fileName", &tables->file);
    write_constants(out, "lineNumber columnNumber ", "null", count);
    count = begin_table(out, "resourceTable", tables->library.count);
    write_column(out, "lib", &tables->library);
    write_column(out, "name", &tables->resource_name);
    write_constants(out, "host ", "null", count);
    write_constants(out, "type ", "1", count);
    write_constants(out, "libIndex address name functionSize ", "", begin_table(out, "nativeSymbols", 0));
    write_constants(out, "data name startTime endTime phase category ", "", begin_table(out, "markers", 0));
    fputs("},\n\"stringArray\":[", out);
    for (uint32_t i = 0; i < tables->strings.keys.count; i++)
        vp_json_text(out, i ? "," : "", vp_intern_at(&tables->strings, i));
    fputs("]}", out);
}

/* Ids repeat from one machine to the next, and the viewer wants them unique. */
static const char *unique_id(const struct vp_selection *selection, uint32_t machine, uint32_t id,
                             const char *name)
{
    const char *own = id == VP_NO_TASK ? name : vp_label(selection->labels, "%" PRIu32, id);
    return machine ? vp_label(selection->labels, "%s:%s", selection->profile->machines.at[machine].name, own)
                   : own;
}

static void write_thread(struct exporter *exporter, const struct vp_track *track)
{
    FILE *out = exporter->out;
    const struct vp_selection *selection = exporter->tracks.selection;
    const struct vp_task *task = &selection->profile->tasks.at[track->context->task];
    vp_json_text(out, "\n{\"name\":", task->thread);
    vp_json_text(out, ",\"processName\":", vp_track_process(&exporter->tracks, track));
    vp_json_text(out, ",\"pid\":", unique_id(selection, track->context->machine, task->pid, task->process));
    vp_json_text(out, ",\"tid\":", unique_id(selection, track->context->machine, task->tid, task->thread));
    fprintf(out,
            ",\"isMainThread\":%s,\"processType\":\"default\",\"processStartupTime\":0,"
            "\"processShutdownTime\":null,\"registerTime\":0,\"unregisterTime\":null,\"pausedRanges\":[]",
            task->pid == task->tid ? "true" : "false");
    struct tables tables = {0};
    fill_tables(exporter, &tables, track);
    write_samples(out, selection->profile, track, &tables);
    write_tables(out, &tables);
    vp_intern_free(&tables.strings);
    vp_intern_free(&tables.functions);
    vp_map_free(&tables.frame_rows);
    vp_map_free(&tables.stack_rows);
    vp_map_free(&tables.resource_rows);
}

static void write_meta(FILE *out, const struct vp_profile *profile)
{
    uint32_t frequency = 0;
    VP_EACH (machine, &profile->machines)
        frequency = VP_MAX(frequency, machine->frequency);
    fprintf(
        out,
        "{\"meta\":{\"preprocessedProfileVersion\":55,\"version\":31,\"interval\":%.6f,\"startTime\":%.3f,"
        "\"processType\":0,\"stackwalk\":1,\"symbolicated\":true,\"usesOnlyOneStackType\":true,"
        "\"sourceCodeIsNotOnSearchfox\":true,\"markerSchema\":[]",
        frequency ? 1e3 / frequency : 1, 1e3 * vp_seconds(profile->start_realtime));
    vp_json_text(out, ",\"product\":", *profile->command ? profile->command : "virtprof");
    for (size_t i = 0; i < VP_COUNT(categories); i++)
        fprintf(out, "%s{\"name\":\"%s\",\"color\":\"%s\",\"subcategories\":[\"Other\"]}",
                i ? "," : ",\"categories\":[", categories[i][0], categories[i][1]);
    fputs("]}", out);
}

void vp_export_firefox(FILE *out, const struct vp_selection *selection)
{
    struct exporter exporter = {out, .tracks = vp_tracks_build(selection)};
    write_meta(out, selection->profile);
    fputs(",\"threads\":[", out);
    VP_EACH (track, &exporter.tracks.tracks) {
        fputs(track == exporter.tracks.tracks.at ? "" : ",", out);
        write_thread(&exporter, track);
    }
    fputs("],\n\"libs\":[", out);
    for (uint32_t i = 0; i < exporter.libraries.keys.count; i++) {
        static const char *const keys[] = {",\"name\":", ",\"path\":", ",\"debugName\":", ",\"debugPath\":"};
        fprintf(out, "%s{\"arch\":\"\",\"breakpadId\":\"\",\"codeId\":null", i ? "," : "");
        for (size_t key = 0; key < VP_COUNT(keys); key++)
            vp_json_text(out, keys[key], vp_intern_at(&exporter.libraries, i));
        fputc('}', out);
    }
    fputs("]}\n", out);
    vp_tracks_free(&exporter.tracks);
    vp_intern_free(&exporter.libraries);
}
