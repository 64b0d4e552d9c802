/* Every task's stack, as text and as JSON. */
#include "query/tasks.h"

#include <inttypes.h>

#include "base/clock.h"
#include "query/remedy.h"
#include "stream/wait.h"
#include "view/json.h"
#include "view/spelling.h"
#include "view/text/text.h"

enum { TASKS_IN_FULL = 8, TASKS_IN_A_LINE = 6 };

struct listing {
    FILE *out;
    const struct vp_profile *profile;
    vp_listed_tasks tasks;
    struct vp_intern names;
    uint32_t *name_of_frame;
};

static struct listing listing_of(FILE *out, const struct vp_selection *selection)
{
    struct listing listing = {out, selection->profile,
                              .name_of_frame = vp_alloc(selection->profile->frames.count, sizeof(uint32_t))};
    VP_SCOPED(vp_buffer_free) struct vp_buffer text = {0};
    for (uint32_t i = 0; i < listing.profile->frames.count; i++, text.count = 0) {
        vp_spell_frame(&text, selection->labels, i);
        listing.name_of_frame[i] = vp_intern(&listing.names, vp_buffer_text(&text), text.count, NULL);
    }
    listing.tasks = vp_list_selected_tasks(selection, listing.name_of_frame);
    return listing;
}

static void free_listing(struct listing *listing)
{
    vp_vec_free(&listing->tasks);
    vp_intern_free(&listing->names);
    free(listing->name_of_frame);
}

static const char *name_at(const struct listing *listing, uint32_t stack)
{
    return vp_intern_at(&listing->names, listing->name_of_frame[listing->profile->stacks.at[stack].item]);
}

/* A guest's reader is not trusted. */
static char state_of(const struct vp_listed_task *task)
{
    return task->context->wait.state >= 'A' && task->context->wait.state <= 'z' &&
                   task->context->wait.state != '\\'
               ? (char)task->context->wait.state
               : '?';
}

static void print_name(FILE *out, const struct vp_task *task)
{
    if (task->pid == task->tid)
        fprintf(out, "%s (%" PRIu32 ")", task->thread, task->tid);
    else if (task->thread == task->process)
        fprintf(out, "%s (%" PRIu32 "/%" PRIu32 ")", task->process, task->pid, task->tid);
    else
        fprintf(out, "%s/%s (%" PRIu32 "/%" PRIu32 ")", task->process, task->thread, task->pid, task->tid);
}

static void print_object(FILE *out, const struct vp_listed_task *task)
{
    if (*task->object)
        fprintf(out, " on %s", task->object);
    if (task->owner) {
        fputs(", held by ", out);
        print_name(out, task->owner);
    }
}

static void print_task(FILE *out, const struct vp_listed_task *task)
{
    fputs("  ", out);
    print_name(out, task->task);
    if (task->waited >= VP_MILLISECOND)
        fprintf(out, ", for %.*f s", task->waited < VP_SECOND ? 3 : 1, vp_seconds(task->waited));
    fputs(*task->object ? "," : "", out);
    print_object(out, task);
    if (task->context->cpu != VP_NO_CPU)
        fprintf(out, ", on vCPU %" PRIu32, task->context->cpu);
    fputc('\n', out);
}

static void print_group(const struct listing *listing, const struct vp_listed_task *tasks, size_t count)
{
    FILE *out = listing->out;
    fprintf(out, "\n%zu task%s in state %c (%s)\n", count, count == 1 ? "" : "s", state_of(tasks),
            vp_wait_name(tasks->context->wait.kind));
    for (size_t i = 0; i < count; i++) {
        if (i < TASKS_IN_FULL) {
            print_task(out, &tasks[i]);
            continue;
        }
        fputs((i - TASKS_IN_FULL) % TASKS_IN_A_LINE ? ", " : "  ", out);
        print_name(out, tasks[i].task);
        if (i + 1 == count || (i + 1 - TASKS_IN_FULL) % TASKS_IN_A_LINE == 0)
            fputc('\n', out);
    }
    for (uint32_t stack = tasks->stack; stack; stack = listing->profile->stacks.at[stack].parent)
        fprintf(out, "      %s\n", name_at(listing, stack));
    unsigned end = tasks->context->end;
    if (vp_end_is_fault(end))
        fprintf(out, "      [%s: %s; %s]\n", vp_end_is_early(end) ? "truncated" : "note",
                vp_stack_end_reason(end)->meaning,
                vp_listed_stack_remedy(&listing->profile->machines.at[tasks->context->machine], end));
}

static void print_deadlocks(FILE *out, const struct vp_listed_task *tasks, size_t count)
{
    VP_FREED VP_VEC(uint64_t) members = {0};
    for (size_t i = 0; i < count; i++)
        if (tasks[i].deadlock)
            vp_vec_push(&members, (uint64_t)tasks[i].deadlock << 32 | i);
    vp_vec_sort(&members, vp_compare_leading_key);
    VP_EACH (member, &members) {
        fputs(member == members.at || *member >> 32 != member[-1] >> 32 ? "\nA deadlock:\n  " : "  ", out);
        print_name(out, tasks[(uint32_t)*member].task);
        fputs(" waits", out);
        print_object(out, &tasks[(uint32_t)*member]);
        fputc('\n', out);
    }
}

static void print_machine(const struct listing *listing, const struct vp_listed_task *tasks, size_t count)
{
    const struct vp_machine *machine = &listing->profile->machines.at[tasks->context->machine];
    size_t by_kind[VP_WAIT_COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        by_kind[VP_MIN(tasks[i].context->wait.kind, VP_WAIT_COUNT)]++;
    fprintf(listing->out, "%s%s", tasks == listing->tasks.at ? "" : "\n", machine->name);
    if (vp_machine_is_guest(machine))
        fprintf(listing->out, " (%s guest)", machine->kind);
    fprintf(listing->out, ": %zu task%s", count, count == 1 ? "" : "s");
    for (unsigned kind = 0, shown = 0; kind <= VP_WAIT_COUNT; kind++)
        if (by_kind[kind])
            fprintf(listing->out, "%s%zu %s", shown++ ? ", " : "; ", by_kind[kind], vp_wait_name(kind));
    fputc('\n', listing->out);
    print_deadlocks(listing->out, tasks, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && tasks[end].group == tasks[first].group)
            end++;
        print_group(listing, tasks + first, end - first);
    }
}

void vp_print_tasks(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(free_listing) struct listing listing = listing_of(out, selection);
    const struct vp_listed_task *tasks = listing.tasks.at;
    for (size_t first = 0, end = 0; first < listing.tasks.count; first = end) {
        while (end < listing.tasks.count && tasks[end].context->machine == tasks[first].context->machine)
            end++;
        print_machine(&listing, tasks + first, end - first);
    }
}

static void print_number(FILE *out, const char *key, uint32_t number)
{
    if (number)
        fprintf(out, ", \"%s\": %" PRIu32, key, number);
    else
        fprintf(out, ", \"%s\": null", key);
}

static void print_task_json(const struct listing *listing, const struct vp_listed_task *task)
{
    FILE *out = listing->out;
    const struct vp_context *context = task->context;
    fprintf(out, "{\"pid\": %" PRIu32 ", \"tid\": %" PRIu32, task->task->pid, task->task->tid);
    vp_json_text(out, ", \"process\": ", task->task->process);
    vp_json_text(out, ", \"thread\": ", task->task->thread);
    fprintf(out, ", \"state\": \"%c\", \"wait\": \"%s\", \"group\": %" PRIu32, state_of(task),
            vp_wait_name(context->wait.kind), task->group);
    if (task->waited)
        fprintf(out, ", \"waited_seconds\": %.6f", vp_seconds(task->waited));
    else
        fputs(", \"waited_seconds\": null", out);
    if (*task->object)
        vp_json_text(out, ", \"waits_on\": ", task->object);
    else
        fputs(", \"waits_on\": null", out);
    print_number(out, "owner", task->owner ? task->owner->tid : 0);
    print_number(out, "deadlock", task->deadlock);
    fprintf(out, ", \"stack\": \"%s\", \"frames\": [%s", vp_stack_end_reason(context->end)->key,
            vp_end_is_early(context->end) && task->stack ? "\"[truncated]\", " : "");
    VP_FREED VP_VEC(uint32_t) stacks = {0};
    for (uint32_t stack = task->stack; stack; stack = listing->profile->stacks.at[stack].parent)
        vp_vec_push(&stacks, stack);
    for (size_t i = stacks.count; i-- > 0;)
        vp_json_text(out, i + 1 == stacks.count ? "" : ", ", name_at(listing, stacks.at[i]));
    fputs("]}", out);
}

void vp_print_tasks_json(FILE *out, const struct vp_selection *selection)
{
    VP_SCOPED(free_listing) struct listing listing = listing_of(out, selection);
    const struct vp_profile *profile = listing.profile;
    size_t next = 0;
    fputs("{\"machines\": [", out);
    for (uint32_t machine = 0; machine < profile->machines.count; machine++) {
        vp_json_text(out, machine ? ",\n {\"name\": " : "{\"name\": ", profile->machines.at[machine].name);
        vp_json_text(out, ", \"kind\": ", profile->machines.at[machine].kind);
        fputs(", \"lost\": {", out);
        const char *comma = "";
        VP_EACH (lost, &profile->losses) {
            if (lost->machine == machine && vp_loss_is_of_tasks(lost->cause)) {
                fprintf(out, "%s\"%s\": %" PRIu64, comma, vp_loss_reason(lost->cause)->key, lost->count);
                comma = ", ";
            }
        }
        fputs("}, \"tasks\": [", out);
        for (size_t first = next;
             next < listing.tasks.count && listing.tasks.at[next].context->machine == machine; next++) {
            fputs(next == first ? "\n  " : ",\n  ", out);
            print_task_json(&listing, &listing.tasks.at[next]);
        }
        fputs("]}", out);
    }
    fputs("]}\n", out);
}
