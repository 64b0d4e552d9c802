#include "source/xen/pages.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "guest/ram.h"
#include "source/xen/hypercall.h"

enum { MAX_RUN = 64, MAX_PAGES = 4096 };
/* A page that the domain has given back stays with us, and shows its old content, for at most this long. */
#define MAX_AGE (5 * VP_SECOND)

struct privcmd_batch {
    unsigned count;
    uint16_t domain;
    uint64_t address;
    const unsigned long *frames;
    int *errors;
};
#define PRIVCMD_MAP _IOC(_IOC_NONE, 'P', 4, sizeof(struct privcmd_batch))
#define PRIVCMD_RESTRICT _IOC(_IOC_NONE, 'P', 6, sizeof(uint16_t))

struct run {
    void *start;
    size_t size;
};

struct pages {
    int fd;
    uint16_t domain;
    struct vp_map by_frame;
    VP_VEC(struct run) runs;
    size_t count;
    uint64_t dropped;
};

int vp_xen_open_memory(uint16_t domain)
{
    VP_CLOSED int fd = open(VP_XEN_DEVICE, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, PRIVCMD_RESTRICT, &domain) == 0 ? vp_fd_move(&fd) : -1;
}

uint8_t *vp_xen_map(int fd, uint16_t domain, uint64_t first, size_t count, int protection)
{
    unsigned long frames[MAX_RUN];
    int errors[MAX_RUN] = {0};
    if (count > MAX_RUN || first > ULONG_MAX - count)
        return NULL;
    for (size_t i = 0; i < count; i++)
        frames[i] = (unsigned long)first + i;
    void *start = mmap(NULL, count * VP_PAGE, protection, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return NULL;
    struct privcmd_batch batch = {(unsigned)count, domain, (uintptr_t)start, frames, errors};
    bool mapped = ioctl(fd, PRIVCMD_MAP, &batch) == 0;
    for (size_t i = 0; i < count; i++)
        mapped &= errors[i] == 0;
    if (!mapped)
        munmap(start, count * VP_PAGE);
    return mapped ? start : NULL;
}

static void drop_all(struct pages *pages)
{
    VP_EACH (run, &pages->runs)
        munmap(run->start, run->size);
    vp_vec_free(&pages->runs);
    vp_map_free(&pages->by_frame);
    pages->count = 0;
    pages->dropped = vp_now();
}

/* Also maps those after it, up to `last`, since they are about to be read. */
static const uint8_t *page_at(struct pages *pages, uint64_t frame, uint64_t last)
{
    uint8_t *start = vp_map_get_pointer(&pages->by_frame, frame);
    if (start)
        return start;
    if (pages->count > MAX_PAGES)
        drop_all(pages);
    size_t count = 1;
    while (count < MAX_RUN && frame + count <= last && !vp_map_get(&pages->by_frame, frame + count))
        count++;
    if (!(start = vp_xen_map(pages->fd, pages->domain, frame, count, PROT_READ)))
        return NULL;
    vp_vec_push(&pages->runs, (struct run){start, count * VP_PAGE});
    for (size_t i = 0; i < count; i++)
        vp_map_put_pointer(&pages->by_frame, frame + i, start + i * VP_PAGE);
    pages->count += count;
    return start;
}

static bool read_pages(void *context, uint64_t address, void *out, size_t count)
{
    for (size_t done = 0, part; done < count; done += part) {
        uint64_t at = address + done;
        const uint8_t *page = page_at(context, at / VP_PAGE, (address + count - 1) / VP_PAGE);
        if (!page)
            return false;
        part = VP_MIN(count - done, (size_t)(VP_PAGE - at % VP_PAGE));
        memcpy((uint8_t *)out + done, page + at % VP_PAGE, part);
    }
    return true;
}

static void *open_pages(int fd, uint32_t domain)
{
    struct pages *pages = vp_new(struct pages);
    *pages = (struct pages){.fd = fd, .domain = (uint16_t)domain, .dropped = vp_now()};
    return pages;
}

static void tidy(void *context, uint64_t now)
{
    struct pages *pages = context;
    if (now > pages->dropped + MAX_AGE)
        drop_all(pages);
}

static void close_pages(void *context)
{
    drop_all(context);
    free(context);
}

const struct vp_hv_mapper vp_xen_mapper = {PRIVCMD_MAP, open_pages, read_pages, tidy, close_pages};
