#include "compat/oprofile/naming.h"

#include <inttypes.h>

#include "base/text.h"

enum { PAGE = 4096, NAME_LENGTH = 15 /* of a process */ };

static const char *name_in_guest(const struct vp_frame *frame)
{
    if (frame->mode == VP_MODE_HYPERVISOR)
        return frame->image ? "xen" : "xen-unknown";
    return frame->mode == VP_MODE_USER                                   ? "apps"
           : frame->image && strcmp(frame->image->path, "[kernel]") == 0 ? "kernel"
                                                                         : "modules";
}

/* NULL if it depends on the process. */
static const char *name_of(struct op_samples *samples, const struct vp_frame *frame)
{
    struct vp_labels *labels = &samples->labels;
    const struct vp_machine *machine = &samples->profile.machines.at[frame->machine];
    const char *path = frame->image ? frame->image->path : NULL;
    const char *xen = op_setting(&samples->settings, OP_XEN),
               *vmlinux = op_setting(&samples->settings, OP_VMLINUX);
    if (vp_machine_is_guest(machine))
        return vp_label(labels, "/%s-%s", machine->name, name_in_guest(frame));
    if (path &&
        (path[0] != '[' || op_is_imported(&samples->profile, frame->machine) || strcmp(path, "[vdso]") == 0))
        return vp_label(labels, "%s", path);
    if (frame->mode == VP_MODE_HYPERVISOR)
        return vp_label(labels, "%s", !path ? "/xen-unknown" : xen ? xen : "/xen");
    if (frame->mode == VP_MODE_USER && !(path && strcmp(path, VP_MAPPINGS_IMAGE) == 0))
        return NULL;
    if (!path || strcmp(path, "[kernel]") == 0)
        return vp_label(labels, "%s", !path ? "/vmlinux-unknown" : vmlinux ? vmlinux : "/no-vmlinux");
    return vp_label(labels, "/%.*s", (int)strlen(path) - 2, path + 1);
}

/* A profile has a process's name and not its path. Its program is the file of that name, or else one that is
 * no library. */
static int likeness_to_program(const char *path, const char *process)
{
    const char *name = vp_base_name(path);
    return path[0] != '/' ? 0 : strncmp(name, process, NAME_LENGTH) == 0 ? 2 : !strstr(name, ".so");
}

static void widen_bounds(struct op_naming *naming, uint32_t pid, uint64_t address)
{
    if (!vp_map_get(&naming->anonymous, pid)) {
        vp_vec_push(&naming->bounds, (struct op_bounds){UINT64_MAX, 0});
        vp_map_put(&naming->anonymous, pid, naming->bounds.count);
    }
    struct op_bounds *bounds = &naming->bounds.at[vp_map_get(&naming->anonymous, pid) - 1];
    bounds->low = VP_MIN(bounds->low, address - address % PAGE);
    bounds->high = VP_MAX(bounds->high, address - address % PAGE + PAGE);
}

static uint64_t process_key(const struct vp_task *task)
{
    return vp_hash_mix(task->pid, (uintptr_t)task->process);
}

static void survey_stack(struct op_naming *naming, const struct vp_task *task, uint32_t stack,
                         struct vp_map *programs)
{
    const struct vp_profile *profile = &naming->samples->profile;
    for (; stack; stack = profile->stacks.at[stack].parent) {
        uint32_t index = profile->stacks.at[stack].item;
        const struct vp_frame *frame = &profile->frames.at[index];
        if (!naming->images[index] && !frame->symbol)
            widen_bounds(naming, task->pid, frame->address);
        if (frame->mode != VP_MODE_USER || !naming->images[index] ||
            vp_machine_is_guest(&profile->machines.at[frame->machine]))
            continue;
        const char *best = vp_map_get_pointer(programs, process_key(task));
        if (best != naming->images[index] && likeness_to_program(naming->images[index], task->process) >
                                                 (best ? likeness_to_program(best, task->process) : 0))
            vp_map_put_pointer(programs, process_key(task), (void *)naming->images[index]);
    }
}

void op_naming_prepare(struct op_naming *naming)
{
    const struct vp_profile *profile = &naming->samples->profile;
    naming->images = vp_alloc(profile->frames.count, sizeof *naming->images);
    naming->applications = vp_alloc(profile->tasks.count, sizeof *naming->applications);
    for (size_t i = 0; i < profile->frames.count; i++)
        naming->images[i] = name_of(naming->samples, &profile->frames.at[i]);
    VP_SCOPED(vp_map_free) struct vp_map seen = {0};
    VP_SCOPED(vp_map_free) struct vp_map programs = {0};
    VP_EACH (sample, &profile->samples) {
        uint32_t task = profile->contexts.at[sample->context].task;
        if (!vp_map_get(&seen, (uint64_t)task << 32 | sample->stack))
            survey_stack(naming, &profile->tasks.at[task], sample->stack, &programs);
        vp_map_put(&seen, (uint64_t)task << 32 | sample->stack, 1);
    }
    VP_EACH (context, &profile->contexts) {
        const struct vp_task *task = &profile->tasks.at[context->task];
        naming->applications[context->task] = op_is_imported(profile, context->machine)
                                                  ? vp_label(&naming->samples->labels, "%s", task->process)
                                                  : vp_map_get_pointer(&programs, process_key(task));
    }
}

const char *op_image_name(const struct op_naming *naming, const struct vp_context *context, uint32_t frame)
{
    const struct vp_profile *profile = &naming->samples->profile;
    uint32_t pid = profile->tasks.at[context->task].pid;
    if (naming->images[frame])
        return naming->images[frame];
    if (profile->frames.at[frame].symbol)
        return vp_label(&naming->samples->labels, "%" PRIu32 ".jo", pid);
    const struct op_bounds *bounds = &naming->bounds.at[vp_map_get(&naming->anonymous, pid) - 1];
    return vp_label(&naming->samples->labels, "anon (tgid:%" PRIu32 " range:0x%" PRIx64 "-0x%" PRIx64 ")",
                    pid, bounds->low, bounds->high);
}

void op_naming_free(struct op_naming *naming)
{
    free(naming->images);
    free(naming->applications);
    vp_map_free(&naming->anonymous);
    vp_vec_free(&naming->bounds);
}
