#include "query/select.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/cpuset.h"
#include "base/text.h"
#include "object/folded_names.h"

enum { CHOICES_SHOWN = 8 };

/* One key's patterns, taken apart and written as labels are. */
struct matcher {
    vp_patterns pieces;
    struct vp_cpuset cpus;
};

static bool parse_time(const char *text, uint64_t *from, uint64_t *to)
{
    *from = 0;
    *to = UINT64_MAX;
    if (!text)
        return true;
    VP_FREED char *start = vp_strdup(text);
    char *end = strchr(start, ',');
    if (!end)
        return false;
    *end++ = 0;
    return (!*start || vp_parse_seconds(start, from)) && (!*end || vp_parse_seconds(end, to)) && *from <= *to;
}

static bool is_number_list(const char *text)
{
    return strpbrk(text, "0123456789") && !text[strspn(text, "0123456789, ")];
}

bool vp_filter_check(const struct vp_filter *filter, struct vp_err *err)
{
    uint64_t from, to;
    struct vp_cpuset cpus;
    if (!parse_time(filter->time, &from, &to))
        return vp_fail(err, VP_E_USAGE, "give seconds since the recording began, such as 1.5,3 or 2, or ,10",
                       "--time takes START,END with START first, not '%s'", filter->time);
    VP_EACH (list, &filter->patterns[VP_KEY_CPU])
        if (!vp_cpuset_parse(*list, &cpus))
            return vp_fail(err, VP_E_USAGE, NULL, "--cpu takes a list such as 0-3,8, not '%s'", *list);
    VP_EACH (list, &filter->patterns[VP_KEY_PID])
        if (!is_number_list(*list))
            return vp_fail(err, VP_E_USAGE, "to select by name, use --process",
                           "--pid takes numbers, not '%s'", *list);
    return true;
}

void vp_filter_free(struct vp_filter *filter)
{
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        vp_vec_free(&filter->patterns[key]);
}

static void add_pattern(struct matcher *matcher, struct vp_labels *labels, enum vp_key key,
                        const char *pattern)
{
    struct vp_cpuset cpus;
    if (key == VP_KEY_CPU && vp_cpuset_parse(pattern, &cpus))
        for (size_t i = 0; i < VP_COUNT(cpus.bits); i++)
            matcher->cpus.bits[i] |= cpus.bits[i];
    /* The whole counts too, for a name may have commas of its own. */
    vp_vec_push(&matcher->pieces, vp_label(labels, "%s", pattern));
    for (const char *at = pattern; *(at += strspn(at, ", "));) {
        size_t length = strcspn(at, ",");
        vp_vec_push(&matcher->pieces, vp_label(labels, "%.*s", (int)length, at));
        at += length;
    }
}

static bool matches(const struct matcher *matcher, const char *label)
{
    VP_EACH (piece, &matcher->pieces)
        if (strcmp(*piece, label) == 0 || (strpbrk(*piece, "*?") && fnmatch(*piece, label, 0) == 0))
            return true;
    return false;
}

static bool within_cgroup(const struct matcher *matcher, const char *cgroup)
{
    VP_EACH (piece, &matcher->pieces) {
        const char *path = *piece + strspn(*piece, "/");
        size_t length = strlen(path);
        length -= length > 0 && path[length - 1] == '/';
        if (cgroup[0] == '/' && strncmp(cgroup + 1, path, length) == 0 &&
            (length == 0 || cgroup[length + 1] == '/' || cgroup[length + 1] == 0))
            return true;
    }
    return false;
}

static bool context_passes(struct vp_labels *labels, const struct matcher *matcher, enum vp_key key,
                           uint32_t index)
{
    const struct vp_context *context = &labels->profile->contexts.at[index];
    const char *label = vp_context_label(labels, index, key);
    if (key == VP_KEY_WAIT && context->wait.kind == VP_WAIT_NONE)
        return false;
    return matches(matcher, label) || (key == VP_KEY_CPU && vp_cpuset_has(&matcher->cpus, context->cpu)) ||
           (key == VP_KEY_CGROUP && within_cgroup(matcher, label)) ||
           (key == VP_KEY_THREAD && matches(matcher, vp_context_label(labels, index, VP_KEY_TID))) ||
           (key == VP_KEY_EVENT && matches(matcher, labels->profile->counters.at[context->event].requested));
}

static bool matches_function(const struct matcher *matcher, const char *name)
{
    struct vp_folded_name folded = vp_folded_name_split(name);
    if (!folded.other)
        return matches(matcher, name);
    VP_FREED char *first = vp_format("%.*s", (int)folded.length, name);
    VP_FREED char *other = vp_format("%.*s", (int)folded.other_length, folded.other);
    return matches(matcher, name) || matches(matcher, first) || matches(matcher, other);
}

static bool frame_passes(struct vp_labels *labels, const struct matcher *matcher, enum vp_key key,
                         uint32_t index)
{
    const struct vp_frame *frame = &labels->profile->frames.at[index];
    const char *label = vp_frame_label(labels, index, key);
    if (key == VP_KEY_SYMBOL && frame->symbol)
        return matches_function(matcher, label) || matches_function(matcher, frame->symbol);
    return matches(matcher, label) ||
           (key == VP_KEY_IMAGE && frame->image && matches(matcher, frame->image->path));
}

static size_t count_of(const struct vp_profile *profile, enum vp_key key)
{
    return vp_key_is_of_frame(key) ? profile->frames.count : profile->contexts.count;
}

static void apply_key(struct vp_selection *selection, enum vp_key key, const vp_patterns *patterns)
{
    struct matcher matcher = {0};
    VP_EACH (pattern, patterns)
        add_pattern(&matcher, selection->labels, key, *pattern);
    bool of_frame = vp_key_is_of_frame(key), any = false;
    for (uint32_t i = 0; i < count_of(selection->profile, key); i++) {
        bool passes = (of_frame ? frame_passes : context_passes)(selection->labels, &matcher, key, i);
        (of_frame ? selection->frames : selection->contexts)[i] &= passes;
        any |= passes;
    }
    if (!any && selection->barren == VP_KEY_COUNT)
        selection->barren = key;
    vp_vec_free(&matcher.pieces);
}

/* A time past the recording's length is one of the clock itself, as script prints them. */
static uint64_t on_the_clock(const struct vp_profile *profile, uint64_t time)
{
    bool absolute = time > profile->end - profile->start && time >= profile->start / VP_SECOND * VP_SECOND;
    return absolute ? time : profile->start + time;
}

static bool *all_true(size_t count)
{
    return memset(vp_alloc(count, sizeof(bool)), true, count);
}

struct vp_selection vp_select(struct vp_labels *labels, const struct vp_filter *filter)
{
    const struct vp_profile *profile = labels->profile;
    struct vp_selection selection = {.profile = profile, .labels = labels, .barren = VP_KEY_COUNT};
    selection.contexts = all_true(profile->contexts.count);
    selection.frames = all_true(profile->frames.count);
    (void)parse_time(filter->time, &selection.from, &selection.to);
    selection.from = selection.from ? on_the_clock(profile, selection.from) : 0;
    selection.to = on_the_clock(profile, selection.to);

    if (!filter->all_events && !vp_filter_names_event(filter)) {
        VP_FREED const struct vp_series **first = vp_first_series(profile, NULL);
        for (size_t i = 0; i < profile->contexts.count; i++)
            selection.contexts[i] =
                profile->contexts.at[i].event == first[profile->contexts.at[i].machine]->event;
    }
    bool by_frame = false;
    for (unsigned key = 0; key < VP_KEY_COUNT; key++) {
        if (filter->patterns[key].count > 0) {
            apply_key(&selection, key, &filter->patterns[key]);
            by_frame |= vp_key_is_of_frame(key);
            selection.picks_tasks |= key != VP_KEY_MACHINE && key != VP_KEY_EVENT;
        }
    }
    for (size_t i = 0; !selection.picks_tasks && i < profile->contexts.count; i++)
        selection.contexts[i] &= profile->contexts.at[i].wait.kind != VP_WAIT_IDLE;
    if (by_frame) {
        selection.stacks = vp_alloc(profile->stacks.count, sizeof(bool));
        for (size_t i = 1; i < profile->stacks.count; i++) {
            struct vp_node node = profile->stacks.at[i];
            selection.stacks[i] = selection.stacks[node.parent] || selection.frames[node.item];
        }
    }
    return selection;
}

void vp_selection_free(struct vp_selection *selection)
{
    free(selection->contexts);
    free(selection->frames);
    free(selection->stacks);
}

void vp_selection_span(const struct vp_selection *selection, uint64_t *from, uint64_t *to)
{
    const struct vp_profile *profile = selection->profile;
    *to = VP_MAX(profile->start, VP_MIN(selection->to, profile->end));
    *from = VP_MIN(VP_MAX(selection->from, profile->start), *to);
}

bool vp_selection_is_empty(const struct vp_selection *selection)
{
    VP_EACH (sample, &selection->profile->samples)
        if (vp_selected(selection, sample))
            return false;
    return true;
}

static void explain_key(const struct vp_selection *selection, enum vp_key key, const char *typed,
                        struct vp_err *why)
{
    struct vp_suggestion suggestion = {.typed = typed};
    VP_SCOPED(vp_map_free) struct vp_map seen = {0};
    VP_SCOPED(vp_buffer_free) struct vp_buffer list = {0};
    for (uint32_t i = 0; i < count_of(selection->profile, key); i++) {
        const char *label =
            (vp_key_is_of_frame(key) ? vp_frame_label : vp_context_label)(selection->labels, i, key);
        if (vp_map_get(&seen, (uintptr_t)label))
            continue;
        if (seen.count < CHOICES_SHOWN)
            vp_buffer_printf(&list, "%s%.24s%s", seen.count ? ", " : "", label,
                             strlen(label) > 24 ? "*" : "");
        vp_map_put(&seen, (uintptr_t)label, 1);
        if (!vp_key_is_number(key))
            vp_suggest(&suggestion, label);
    }
    VP_FREED char *guess =
        suggestion.best ? vp_format("did you mean '%s'? ", suggestion.best) : vp_strdup("");
    if (seen.count > CHOICES_SHOWN)
        vp_buffer_printf(&list, " and %zu more (report --sort %s)", seen.count - CHOICES_SHOWN,
                         vp_key_names[key]);
    VP_FREED char *remedy = vp_format("%sthe profile has: %s", guess, vp_buffer_text(&list));
    vp_err_set(why, VP_E_GONE, remedy, "no sample matches --%s %s", vp_key_names[key], typed);
}

void vp_selection_explain(const struct vp_selection *selection, const struct vp_filter *filter,
                          struct vp_err *why)
{
    const struct vp_profile *profile = selection->profile;
    bool has_waits = false;
    VP_EACH (context, &profile->contexts)
        has_waits |= context->wait.kind != VP_WAIT_NONE;
    if (selection->barren == VP_KEY_WAIT && !has_waits) {
        vp_err_set(why, VP_E_GONE, "record with --off-cpu, or run virtprof stacks",
                   "the profile has no waits");
        return;
    }
    if (selection->barren != VP_KEY_COUNT) {
        explain_key(selection, selection->barren, filter->patterns[selection->barren].at[0], why);
        return;
    }
    VP_FREED char *remedy = vp_format("the profile has %" PRIu64
                                      " samples in %.3f s; 'virtprof info' lists its machines and events",
                                      profile->total, vp_seconds(profile->end - profile->start));
    vp_err_set(why, VP_E_GONE, remedy, "no sample matches all of the filters%s%s",
               filter->time ? " within --time " : "", filter->time ? filter->time : "");
}
