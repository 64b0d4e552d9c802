#include "session/finder.h"

#include <sys/eventfd.h>

#include "base/file.h"
#include "base/socket.h"

struct finder {
    struct vp_source source; /* its descriptor has bytes when a hypervisor has a new guest */
    struct vp_session_guests *guests;
    const struct vp_sink *sink;
};

static void find_now(void *context)
{
    const struct finder *finder = context;
    const vp_sources *sources = finder->guests->sources;
    size_t known = sources->count;
    vp_session_guests_find(finder->guests);
    for (size_t i = known; i < sources->count; i++) {
        struct vp_source *source = sources->at[i];
        source->ops->describe(source, finder->sink);
        source->started = true;
        source->ops->start(source);
    }
}

static void describe(struct vp_source *source, const struct vp_sink *sink)
{
    struct finder *finder = (struct finder *)source;
    struct vp_router *router = finder->guests->host->router;
    finder->sink = sink;
    if (router) {
        router->find_guests = find_now;
        router->context = finder;
    }
}

static void drain(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    char news[4096];
    if (!vp_wait_readable(source->fd, 0))
        return;
    source->ended = read(source->fd, news, sizeof news) <= 0;
    find_now(source);
}

static void stop(struct vp_source *source, const struct vp_sink *sink)
{
    (void)sink;
    source->ended = true;
}

static void free_finder(struct vp_source *source)
{
    close(source->fd);
    free(source);
}

struct vp_source *vp_guest_finder_open(struct vp_session_guests *guests, struct vp_err *err)
{
    static const struct vp_source_ops ops = {
        .describe = describe, .drain = drain, .stop = stop, .free = free_finder};
    int fd = -1;
    for (const struct vp_guest_kind *const *kind = guests->plan->kinds; fd < 0 && *kind; kind++)
        fd = (*kind)->watch ? (*kind)->watch() : -1;
    /* A source without a descriptor would be drained without rest. */
    if (fd < 0 && (fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return vp_fail_errno_null(err, "raise the limit on open files (ulimit -n)",
                                  "cannot watch for new guests");
    struct finder *finder = vp_new(struct finder);
    *finder = (struct finder){.source = {.ops = &ops, .fd = fd, .serves = true}, .guests = guests};
    return &finder->source;
}
