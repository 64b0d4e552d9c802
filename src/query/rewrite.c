#include "query/rewrite.h"

#include <sys/mman.h>

#include "base/file.h"

static uint32_t renumbered(const uint32_t *numbers, uint32_t old)
{
    return numbers ? numbers[old] : old;
}

static void write_samples(struct vp_writer *writer, const struct vp_profile *profile,
                          const struct vp_frame *frames, const struct vp_renumbering *renumbering)
{
    VP_FREED VP_VEC(struct vp_frame) stack = {0};
    VP_EACH (stored, &profile->samples) {
        const struct vp_context *context = &profile->contexts.at[stored->context];
        stack.count = 0;
        for (uint32_t node = stored->stack; node; node = profile->stacks.at[node].parent)
            vp_vec_push(&stack, frames[profile->stacks.at[node].item]);
        struct vp_sample sample = {
            .time = stored->time + renumbering->time_shift,
            .weight = stored->weight,
            .machine = renumbered(renumbering->machines, context->machine),
            .cpu = context->cpu,
            .event = renumbered(renumbering->counters, context->event),
            .mode = (uint8_t)context->mode,
            .end = (uint8_t)context->end,
            .task = profile->tasks.at[context->task],
            .frames = stack.at,
            .depth = stack.count,
            .data_address = context->data_address,
            .repeats = context->count - 1,
            .inferred = context->inferred,
            .wait = context->wait,
        };
        vp_writer_sample(writer, &sample);
    }
}

static void write_ledger(struct vp_writer *writer, const struct vp_profile *profile,
                         const struct vp_renumbering *renumbering)
{
    VP_EACH (stored, &profile->losses) {
        struct vp_lost lost = *stored;
        lost.machine = renumbered(renumbering->machines, lost.machine);
        lost.time += renumbering->time_shift;
        vp_writer_lost(writer, &lost);
    }
    VP_EACH (stored, &profile->notes) {
        struct vp_note note = *stored;
        note.machine = renumbered(renumbering->machines, note.machine);
        vp_writer_note(writer, &note);
    }
    VP_EACH (stored, &profile->costs) {
        struct vp_cost cost = *stored;
        cost.machine = renumbered(renumbering->machines, cost.machine);
        vp_writer_cost(writer, &cost);
    }
}

static void write_exits(struct vp_writer *writer, const struct vp_profile *profile,
                        const struct vp_frame *frames, const struct vp_renumbering *renumbering)
{
    VP_EACH (exits, &profile->exits)
        vp_writer_exits(
            writer, &(struct vp_exits){exits->time + renumbering->time_shift, exits->count, exits->duration,
                                       renumbered(renumbering->machines, exits->machine), exits->reason,
                                       exits->has_site ? &profile->tasks.at[exits->task] : NULL,
                                       exits->has_site ? &frames[exits->frame] : NULL});
}

void vp_profile_write_content(struct vp_writer *writer, const struct vp_profile *profile,
                              const struct vp_renumbering *renumbering)
{
    VP_FREED struct vp_image *images = vp_alloc(profile->images.count, sizeof *images);
    VP_FREED struct vp_frame *frames = vp_alloc(profile->frames.count, sizeof *frames);
    for (size_t i = 0; i < profile->images.count; i++) {
        images[i] = profile->images.at[i]->image;
        images[i].serial = renumbering->images ? renumbering->images[i] : i;
    }
    for (size_t i = 0; i < profile->frames.count; i++) {
        frames[i] = profile->frames.at[i];
        frames[i].image = frames[i].image ? &images[frames[i].image->serial] : NULL;
        frames[i].machine = renumbered(renumbering->machines, frames[i].machine);
    }
    write_samples(writer, profile, frames, renumbering);
    for (size_t i = 0; i < profile->lines.count; i++) {
        const struct vp_profile_line *line = &profile->lines.at[i];
        if (line->file && frames[i].symbol && frames[i].image && frames[i].image->kind == VP_IMAGE_GENERATED)
            vp_writer_late_name(writer, &(struct vp_late_name){frames[i].image, frames[i].address, 1,
                                                               frames[i].symbol, frames[i].symbol_offset,
                                                               line->file, line->number});
    }
    VP_EACH (code, &profile->code)
        vp_writer_code(writer, &frames[code->frame], code->pid, &code->copy);
    write_exits(writer, profile, frames, renumbering);
    write_ledger(writer, profile, renumbering);
}

int vp_profile_copy(const struct vp_profile *profile, bool compress, struct vp_err *err)
{
    VP_CLOSED int fd = memfd_create("profile", MFD_CLOEXEC);
    if (fd < 0) {
        vp_err_set_errno(err, NULL, "cannot copy the profile");
        return -1;
    }
    struct vp_writer *writer = vp_writer_new(fd, compress);
    vp_writer_begin(writer, profile->start, profile->start_realtime, profile->command);
    for (uint32_t i = 0; i < profile->machines.count; i++)
        vp_writer_machine(writer, i, &profile->machines.at[i]);
    for (uint32_t i = 0; i < profile->counters.count; i++)
        vp_writer_counter(writer, i, &profile->counters.at[i]);
    vp_profile_write_content(writer, profile, &(struct vp_renumbering){0});
    bool ok = (vp_profile_complete(profile) ? vp_writer_finish : vp_writer_flush)(writer, profile->end, err);
    vp_writer_free(writer);
    lseek(fd, 0, SEEK_SET);
    return ok ? vp_fd_move(&fd) : -1;
}
