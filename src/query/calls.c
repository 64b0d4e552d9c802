#include "query/calls.h"
#include "stream/standstill.h"

enum { MAX_SPREAD_COUNTS = 1 << 22 }; /* past that many, a wait stays in one slot */

struct adder {
    struct vp_calls *calls;
    const struct vp_calls_source *source;
    const struct vp_profile *profile;
    const struct vp_node *stacks;
    uint32_t *base_of_context; /* the node that its stacks grow from; 0 until it is needed */
    struct vp_map callees_of_frame, node_of_stack;
    VP_VEC(uint32_t) pending;
};

static uint32_t callee_number(struct vp_calls *calls, struct vp_callee callee)
{
    callee.name = vp_intern_string(&calls->texts, callee.name);
    callee.image = vp_intern_string(&calls->texts, callee.image);
    struct vp_callee key = callee;
    key.image = calls->across_builds ? NULL : key.image;
    uint32_t number = vp_intern(&calls->callee_keys, &key, sizeof key, NULL);
    if (number >= calls->callees.count)
        vp_vec_push(&calls->callees, callee);
    calls->callees.at[number] = callee;
    return number;
}

static uint32_t child_of(struct vp_calls *calls, uint32_t parent, uint32_t callee)
{
    uint64_t key = (uint64_t)parent << 32 | callee, node = vp_map_get(&calls->children, key);
    if (!node) {
        vp_map_put(&calls->children, key, node = calls->nodes.count);
        vp_vec_push(&calls->nodes, (struct vp_node){parent, callee});
    }
    return (uint32_t)node;
}

static uint32_t heading_below(struct vp_calls *calls, uint32_t parent, const char *name, uint32_t machine,
                              enum vp_call_kind kind)
{
    return child_of(calls, parent, callee_number(calls, (struct vp_callee){name, "", machine, kind}));
}

uint32_t vp_calls_machine(struct vp_calls *calls, const struct vp_calls_source *source, uint32_t machine)
{
    const struct vp_machine *own = &source->selection->profile->machines.at[machine];
    const char *name = source->machine_name ? source->machine_name : own->name;
    uint32_t number = vp_intern(&calls->machine_names, name, strlen(name), NULL);
    if (number >= calls->machines.count)
        vp_vec_push(&calls->machines, (struct vp_machine){vp_intern_at(&calls->machine_names, number),
                                                          vp_intern_string(&calls->texts, own->kind), "", "",
                                                          own->cpus, own->frequency});
    return number;
}

static uint32_t base_node(struct adder *adder, const struct vp_context *context)
{
    struct vp_calls *calls = adder->calls;
    const struct vp_profile *profile = adder->profile;
    uint32_t machine = vp_calls_machine(calls, adder->source, context->machine);
    uint32_t node = heading_below(calls, 0, calls->machines.at[machine].name, machine, VP_CALL_MACHINE);
    if (context->mode == VP_MODE_IDLE || context->mode == VP_MODE_IOWAIT)
        node = heading_below(calls, node, vp_standstill_task(context->mode).process, machine, VP_CALL_IDLE);
    else if (!calls->across_builds)
        node = heading_below(calls, node, profile->tasks.at[context->task].process, machine, VP_CALL_PROCESS);
    return vp_end_is_early(context->end)
               ? heading_below(calls, node, "[truncated]", machine, VP_CALL_TRUNCATED)
               : node;
}

static enum vp_call_kind kind_of(const struct vp_calls *calls, const struct vp_frame *frame, uint32_t machine)
{
    if (frame->machine != machine || frame->mode > VP_MODE_KERNEL)
        return VP_CALL_HYPERVISOR;
    if (frame->mode == VP_MODE_KERNEL)
        return VP_CALL_KERNEL;
    if (frame->flags & VP_FRAME_DISPATCH && calls->in_detail)
        return VP_CALL_DISPATCH;
    return frame->flags & (VP_FRAME_JIT | VP_FRAME_INTERPRETED) ? VP_CALL_JIT : VP_CALL_USER;
}

/* The callee of the frame's function, and in the high half that of its line or 0. The root has the number 0.
 */
static uint64_t callees_of_frame(struct adder *adder, uint32_t index, uint32_t machine)
{
    uint64_t key = (uint64_t)machine << 32 | index, known = vp_map_get(&adder->callees_of_frame, key);
    if (known)
        return known;
    struct vp_calls *calls = adder->calls;
    struct vp_labels *labels = adder->source->selection->labels;
    const struct vp_profile *profile = adder->profile;
    struct vp_callee callee = {
        vp_frame_label(labels, index, VP_KEY_SYMBOL), vp_frame_label(labels, index, VP_KEY_IMAGE),
        vp_calls_machine(calls, adder->source, machine), kind_of(calls, &profile->frames.at[index], machine)};
    known = callee_number(calls, callee);
    if (calls->in_detail && callee.kind == VP_CALL_JIT && index < profile->lines.count &&
        profile->lines.at[index].file) {
        struct vp_callee line = {vp_frame_label(labels, index, VP_KEY_LINE), "", callee.machine,
                                 VP_CALL_LINE};
        known |= (uint64_t)callee_number(calls, line) << 32;
    }
    vp_map_put(&adder->callees_of_frame, key, known);
    return known;
}

static uint32_t node_of_sample(struct adder *adder, uint32_t context_index, uint32_t leaf)
{
    const struct vp_context *context = &adder->profile->contexts.at[context_index];
    if (!adder->base_of_context[context_index])
        adder->base_of_context[context_index] = base_node(adder, context);
    uint64_t base = adder->base_of_context[context_index];
    uint32_t node = 0;
    for (uint32_t stack = leaf;
         stack && !(node = (uint32_t)vp_map_get(&adder->node_of_stack, base << 32 | stack));
         stack = adder->stacks[stack].parent)
        vp_vec_push(&adder->pending, stack);
    for (node = node ? node : (uint32_t)base; adder->pending.count > 0;) {
        uint32_t stack = adder->pending.at[--adder->pending.count];
        uint64_t callees = callees_of_frame(adder, adder->stacks[stack].item, context->machine);
        node = child_of(adder->calls, node, (uint32_t)callees);
        if (callees >> 32)
            node = child_of(adder->calls, node, (uint32_t)(callees >> 32));
        vp_map_put(&adder->node_of_stack, base << 32 | stack, node);
    }
    return node;
}

static void plant_root(struct vp_calls *calls)
{
    if (calls->nodes.count == 0)
        vp_vec_push(
            &calls->nodes,
            (struct vp_node){0, callee_number(calls, (struct vp_callee){"all", "", 0, VP_CALL_ROOT})});
}

/* A wait may last many slots, and gives each its part. The host's sample is at its start, and that of a
 * guest's task at its end. What lies outside the selection's time is counted within it, as the other views
 * do. */
static void add_count(struct vp_calls *calls, const struct vp_selection *selection,
                      const struct vp_profile_sample *sample, struct vp_call_count count)
{
    const struct vp_profile *profile = selection->profile;
    const struct vp_context *context = &profile->contexts.at[sample->context];
    uint64_t from = VP_MAX(sample->time, profile->start), to = from, slot_length = calls->slot_length;
    if (slot_length && context->wait.kind != VP_WAIT_NONE && calls->counts.count < MAX_SPREAD_COUNTS) {
        uint64_t first, last;
        vp_selection_span(selection, &first, &last);
        uint64_t length = from <= last ? vp_round((double)sample->weight * (double)context->count) : 0;
        if (vp_machine_is_guest(&profile->machines.at[context->machine]) && context->mode != VP_MODE_HOST)
            from -= VP_MIN(length, from - VP_MIN(first, from));
        else
            to += VP_MIN(length, last - from);
    }
    from -= profile->start;
    to -= profile->start;
    for (uint64_t at = from;;) {
        uint64_t until = from == to ? to : at + VP_MIN(to - at, slot_length - at % slot_length);
        double part = from == to ? 1 : (double)(until - at) / (double)(to - from);
        vp_vec_push(&calls->counts, (struct vp_call_count){count.node, count.series,
                                                           slot_length ? (uint32_t)(at / slot_length) : 0,
                                                           part * count.worth, part * count.variance});
        if ((at = until) == to)
            return;
    }
}

void vp_calls_add(struct vp_calls *calls, const struct vp_calls_source *source)
{
    const struct vp_profile *profile = source->selection->profile;
    const struct vp_native_stacks *native = &source->native;
    VP_FREED uint32_t *bases = vp_alloc(profile->contexts.count, sizeof *bases);
    struct adder adder = {calls, source, profile, native->nodes ? native->nodes : profile->stacks.at,
                          .base_of_context = bases};
    plant_root(calls);
    for (uint32_t machine = 0; machine < profile->machines.count; machine++)
        vp_calls_machine(calls, source, machine);
    for (size_t i = 0; i < profile->samples.count; i++) {
        const struct vp_profile_sample *sample = &profile->samples.at[i];
        if (!vp_selected(source->selection, sample))
            continue;
        uint32_t node =
            node_of_sample(&adder, sample->context, native->nodes ? native->of_sample[i] : sample->stack);
        add_count(calls, source->selection, sample,
                  (struct vp_call_count){
                      node, source->series_of_sample ? source->series_of_sample[i] : source->series, 0,
                      vp_sample_worth(profile, sample), vp_sample_variance(profile, sample)});
    }
    vp_map_free(&adder.callees_of_frame);
    vp_map_free(&adder.node_of_stack);
    vp_vec_free(&adder.pending);
}

static int compare_callees(const void *left, const void *right, void *callees)
{
    const struct vp_callee *a = (struct vp_callee *)callees + *(const uint32_t *)left;
    const struct vp_callee *b = (struct vp_callee *)callees + *(const uint32_t *)right;
    if (a->machine != b->machine)
        return VP_COMPARE(a->machine, b->machine);
    if ((a->kind == VP_CALL_IDLE) != (b->kind == VP_CALL_IDLE))
        return a->kind == VP_CALL_IDLE ? 1 : -1;
    if (a->name != b->name)
        return strcmp(a->name, b->name);
    return a->image != b->image ? strcmp(a->image, b->image) : VP_COMPARE(a->kind, b->kind);
}

static void sort_callees(struct vp_calls *calls)
{
    size_t count = calls->callees.count;
    VP_FREED struct vp_callee *old = calls->callees.at;
    VP_FREED uint32_t *order = vp_alloc(count, sizeof *order);
    VP_FREED uint32_t *position = vp_alloc(count, sizeof *position);
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    qsort_r(order, count, sizeof *order, compare_callees, old);
    calls->callees.at = vp_alloc(calls->callees.capacity = count, sizeof *old);
    for (uint32_t i = 0; i < count; i++) {
        calls->callees.at[i] = old[order[i]];
        position[order[i]] = i;
    }
    VP_EACH (node, &calls->nodes)
        node->item = position[node->item];
}

/* The nodes but for the root, in the order of their callees. */
static uint32_t *nodes_by_callee(const struct vp_calls *calls)
{
    VP_FREED uint32_t *next = vp_alloc(calls->callees.count, sizeof *next);
    for (size_t node = 1; node < calls->nodes.count; node++)
        next[calls->nodes.at[node].item]++;
    for (uint32_t i = 0, start = 0; i < calls->callees.count; i++) {
        uint32_t uses = next[i];
        next[i] = start;
        start += uses;
    }
    uint32_t *sorted = vp_alloc(calls->nodes.count, sizeof *sorted);
    for (uint32_t node = 1; node < calls->nodes.count; node++)
        sorted[next[calls->nodes.at[node].item]++] = node;
    return sorted;
}

/* Gives each old node's new number. A node follows its parent and the subtrees of its earlier siblings. */
static uint32_t *put_in_preorder(struct vp_calls *calls)
{
    size_t count = calls->nodes.count;
    VP_FREED struct vp_node *old = calls->nodes.at;
    VP_FREED uint32_t *sorted = nodes_by_callee(calls);
    VP_FREED uint32_t *descendants = vp_alloc(count, sizeof *descendants);
    VP_FREED uint32_t *placed = vp_alloc(count, sizeof *placed);
    uint32_t *position = vp_alloc(count, sizeof *position);
    for (size_t node = count; node-- > 1;)
        descendants[old[node].parent] += descendants[node] + 1;
    for (size_t i = 0; i + 1 < count; i++) {
        uint32_t node = sorted[i];
        position[node] = placed[old[node].parent] + 1;
        placed[old[node].parent] += descendants[node] + 1;
    }
    calls->nodes.at = vp_alloc(calls->nodes.capacity = count, sizeof *old);
    calls->ends = vp_alloc(count, sizeof *calls->ends);
    for (size_t node = 0; node < count; node++) {
        position[node] += position[old[node].parent];
        calls->nodes.at[position[node]] = (struct vp_node){position[old[node].parent], old[node].item};
        calls->ends[position[node]] = position[node] + descendants[node] + 1;
    }
    return position;
}

static int compare_counts(const void *left, const void *right)
{
    const struct vp_call_count *a = left, *b = right;
    if (a->node != b->node)
        return VP_COMPARE(a->node, b->node);
    return a->series != b->series ? VP_COMPARE(a->series, b->series) : VP_COMPARE(a->slot, b->slot);
}

void vp_calls_finish(struct vp_calls *calls)
{
    plant_root(calls);
    vp_map_free(&calls->children);
    sort_callees(calls);
    VP_FREED uint32_t *position = put_in_preorder(calls);
    VP_EACH (count, &calls->counts)
        count->node = position[count->node];
    vp_vec_sort(&calls->counts, compare_counts);
    size_t kept = 0;
    VP_EACH (count, &calls->counts) {
        if (kept > 0 && compare_counts(count, &calls->counts.at[kept - 1]) == 0) {
            calls->counts.at[kept - 1].worth += count->worth;
            calls->counts.at[kept - 1].variance += count->variance;
        } else {
            calls->counts.at[kept++] = *count;
        }
    }
    calls->counts.count = kept;
}

void vp_calls_free(struct vp_calls *calls)
{
    vp_vec_free(&calls->machines);
    vp_vec_free(&calls->callees);
    vp_vec_free(&calls->nodes);
    vp_vec_free(&calls->counts);
    free(calls->ends);
    vp_intern_free(&calls->texts);
    vp_intern_free(&calls->machine_names);
    vp_intern_free(&calls->callee_keys);
    vp_map_free(&calls->children);
}
