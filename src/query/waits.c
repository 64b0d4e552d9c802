#include "query/waits.h"

#include "base/clock.h"
#include "base/text.h"
#include "stream/wait.h"

enum { CALLERS_SHOWN = 3, FRAMES_SEARCHED = 128 };
static const double least_share = 0.01; /* of the recording's length */

static bool is_in(const struct vp_profile *profile, uint32_t stack, const char *path)
{
    const struct vp_image *image = stack ? vp_profile_leaf(profile, stack)->image : NULL;
    return image && strcmp(image->path, path) == 0;
}

uint32_t vp_wait_stack(struct vp_labels *labels, uint32_t stack, const char **object)
{
    const struct vp_profile *profile = labels->profile;
    *object = vp_label(labels, "%s", "");
    stack = is_in(profile, stack, VP_OFF_CPU_IMAGE) ? profile->stacks.at[stack].parent : stack;
    if (!is_in(profile, stack, VP_OBJECT_IMAGE))
        return stack;
    const char *name = vp_frame_label(labels, profile->stacks.at[stack].item, VP_KEY_SYMBOL);
    name += *name == '[';
    *object = vp_label(labels, "%.*s", (int)strlen(name) - vp_ends_with(name, "]"), name);
    return profile->stacks.at[stack].parent;
}

static bool starts_with_any(const char *text, const char *const *starts)
{
    while (*starts && !vp_starts_with(text, *starts))
        starts++;
    return *starts != NULL;
}

/* Frames of a higher rank say more about why the program waits. */
enum rank { TELLS_NOTHING, OF_KERNEL, OF_LIBRARY, OF_PROGRAM, OF_SCRIPT };

static enum rank rank_of(const struct vp_frame *frame)
{
    static const char *const libraries[] = {"libc.so", "libc-", "libpthread", "ld-musl", "libstdc++", NULL};
    static const char *const machinery[] = {"java.util.concurrent.locks.", "jdk.internal.", "sun.misc.", "[",
                                            NULL};
    if (!frame->symbol || !frame->image || starts_with_any(frame->symbol, machinery))
        return TELLS_NOTHING;
    if (frame->mode == VP_MODE_KERNEL)
        return strstr(frame->symbol, "schedule") ? TELLS_NOTHING : OF_KERNEL;
    if (vp_frame_is_in_source(frame))
        return OF_SCRIPT;
    return vp_starts_with(frame->symbol, "__") || strcmp(frame->symbol, "_start") == 0 ||
                   starts_with_any(vp_base_name(frame->image->path), libraries)
               ? OF_LIBRARY
               : OF_PROGRAM;
}

/* The call into the C library, and then the innermost frames of the highest rank. */
static const char *callers_of(struct vp_labels *labels, uint32_t stack)
{
    const struct vp_profile *profile = labels->profile;
    uint32_t frames[FRAMES_SEARCHED];
    size_t depth = 0, shown = 0;
    enum rank best = OF_KERNEL;
    for (; stack && depth < FRAMES_SEARCHED; stack = profile->stacks.at[stack].parent) {
        frames[depth++] = profile->stacks.at[stack].item;
        best = VP_MAX(best, rank_of(vp_profile_leaf(profile, stack)));
    }
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    for (size_t i = 0; i < depth && shown < CALLERS_SHOWN; i++) {
        enum rank rank = rank_of(&profile->frames.at[frames[i]]);
        bool is_call = text.count == 0 && best == OF_PROGRAM && rank == OF_LIBRARY && i + 1 < depth &&
                       rank_of(&profile->frames.at[frames[i + 1]]) == OF_PROGRAM;
        if (rank == best || is_call)
            vp_buffer_printf(&text, "%s%s", text.count ? " < " : "",
                             vp_frame_label(labels, frames[i], VP_KEY_SYMBOL));
        shown += rank == best;
    }
    return vp_label(labels, "%s", text.count ? vp_buffer_text(&text) : "[unknown]");
}

static int compare_rows(const void *left, const void *right)
{
    const struct vp_wait_row *a = left, *b = right;
    const int orders[] = {VP_COMPARE(a->machine, b->machine), VP_COMPARE(b->comes_first, a->comes_first),
                          VP_COMPARE(b->seconds, a->seconds), strcmp(a->process, b->process),
                          strcmp(a->callers, b->callers)};
    for (size_t i = 0; i < VP_COUNT(orders); i++)
        if (orders[i])
            return orders[i];
    return 0;
}

uint32_t vp_wait_row_of(struct vp_wait_table *table, struct vp_labels *labels,
                        const struct vp_profile_sample *sample)
{
    uint64_t stack = (uint64_t)sample->context << 32 | sample->stack;
    uint64_t known = vp_map_get(&table->row_of_stack, stack);
    if (known)
        return (uint32_t)known - 1;
    const struct vp_context *context = &labels->profile->contexts.at[sample->context];
    struct vp_wait_row row = {context->machine, context->wait.kind,
                              .process = vp_context_label(labels, sample->context, VP_KEY_PROCESS)};
    row.callers = callers_of(labels, vp_wait_stack(labels, sample->stack, &row.object));
    uint64_t key[] = {row.machine, row.kind, (uintptr_t)row.process, (uintptr_t)row.object,
                      (uintptr_t)row.callers};
    uint32_t number = vp_intern(&table->keys, key, sizeof key, NULL);
    if (number == table->rows.count)
        vp_vec_push(&table->rows, row);
    vp_map_put(&table->row_of_stack, stack, number + UINT64_C(1));
    return number;
}

struct vp_wait_table vp_wait_table_build(const struct vp_selection *selection)
{
    const struct vp_profile *profile = selection->profile;
    struct vp_wait_table table = {0};
    VP_EACH (sample, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[sample->context];
        if (context->wait.kind == VP_WAIT_NONE || !vp_selected(selection, sample))
            continue;
        uint32_t row = vp_wait_row_of(&table, selection->labels, sample);
        table.rows.at[row].seconds += vp_seconds(sample->weight) * (double)context->count;
    }
    VP_EACH (row, &table.rows)
        row->comes_first = vp_wait_holds_up(row->kind) &&
                           row->seconds >= least_share * vp_seconds(profile->end - profile->start);
    vp_vec_sort(&table.rows, compare_rows);
    return table;
}

void vp_wait_table_free(struct vp_wait_table *table)
{
    vp_vec_free(&table->rows);
    vp_intern_free(&table->keys);
    vp_map_free(&table->row_of_stack);
}
