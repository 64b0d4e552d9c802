#include "import/generator.h"

#include "base/file.h"
#include "base/text.h"
#include "host/generator.h"
#include "host/process.h"
#include "source/importer.h"

struct generator {
    struct vp_generator base;
    const struct vp_import_job *job;
    bool searched;
};

static bool refresh(struct vp_generator *generator)
{
    (void)generator;
    return false;
}

static struct vp_growing_file *open_in_tmp(struct vp_generator *generator, const char *name, bool *refused)
{
    struct generator *self = (struct generator *)generator;
    const struct vp_import_job *job = self->job;
    if (self->searched || !vp_ends_with(name, ".map"))
        return NULL;
    self->searched = true;
    struct stat status;
    int fd = -1;
    for (size_t i = 0; i < job->search->folder_count && fd < 0; i++)
        fd = vp_open_regular_under(job->search->folders[i], name, &status);
    VP_CLOSED int tmp = fd < 0 && job->origin.local ? vp_open_under("/", "tmp") : -1;
    if (tmp >= 0)
        fd = vp_open_code_names(tmp, name, geteuid(), refused);
    /* The process's user is not known here, so the usual note would give the wrong cause. */
    if (*refused)
        vp_emit_notef(&job->sink, 0, "if you trust it, give its folder to --symbols",
                      "/tmp/%s is not read: it is no regular file of yours or root's", name);
    *refused = false;
    return vp_finished_file(fd);
}

static void free_generator(struct vp_generator *generator)
{
    free(generator);
}

struct vp_generator *vp_imported_generator_new(void *job, uint32_t pid)
{
    static const struct vp_generator_ops ops = {
        .refresh = refresh, .open_in_tmp = open_in_tmp, .free = free_generator};
    struct generator *self = vp_new(struct generator);
    *self = (struct generator){.base = {.ops = &ops, pid, pid, pid}, .job = job};
    return &self->base;
}
