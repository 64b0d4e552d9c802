#include "source/xen/xenoprof.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/remedy.h"
#include "base/socket.h"
#include "guest/ram.h"
#include "source/xen/guard.h"
#include "source/xen/pages.h"

/* It is not empty while virtprof has Xenoprof, or if it died with its guard. */
#define LOCK_FILE "/run/virtprof-xenoprof.lock"
#define GUARD_LIMIT (3 * VP_SECOND)
enum { AS_MANY_AS_FIT = INT32_MAX };

static bool order(const struct vp_xen *xen, enum vp_xenoprof_command command)
{
    return vp_xen_call(xen, VP_XEN_XENOPROF, command, (uintptr_t)xen->page->data);
}

static bool exchange(const struct vp_xen *xen, enum vp_xenoprof_command command, void *argument, size_t size)
{
    memcpy(xen->page->data, argument, size);
    bool done = order(xen, command);
    memcpy(argument, xen->page->data, size);
    return done;
}

/* Xen refuses this question unless someone here is its profiler. */
static bool is_in_use(const struct vp_xen *xen)
{
    return order(xen, VP_XENOPROF_GET_IBS_CAPS);
}

/* Xen refuses each step that is not due. None of the rings may be mapped. */
static void wind_down(const struct vp_xen *xen)
{
    if (!is_in_use(xen))
        return;
    order(xen, VP_XENOPROF_STOP);
    /* Only an active domain can give its ring back, and one that has not can never have it again. */
    if (!order(xen, VP_XENOPROF_DISABLE) && vp_xen_owes(xen) &&
        exchange(xen, VP_XENOPROF_SET_ACTIVE, &(uint16_t){0}, sizeof(uint16_t)))
        order(xen, VP_XENOPROF_DISABLE);
    xen->page->take.entry.result = VP_XEN_NOT_DONE;
    order(xen, VP_XENOPROF_RELEASE);
    order(xen, VP_XENOPROF_RESET_PASSIVE);
    order(xen, VP_XENOPROF_SHUT_DOWN);
}

static void give_up(const struct vp_xen *xen)
{
    wind_down(xen);
    if (truncate(LOCK_FILE, 0) != 0)
        return; /* the next recording then winds down once more */
}

static bool take_lock(struct vp_xenoprof *xenoprof, struct vp_err *err)
{
    xenoprof->lock = open(LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (xenoprof->lock < 0)
        return vp_fail_errno(err, VP_RUN_AS_ROOT, "cannot open " LOCK_FILE);
    /* The guard of a recording that was just killed may still be at work. */
    for (uint64_t deadline = vp_now() + VP_SECOND; flock(xenoprof->lock, LOCK_EX | LOCK_NB) != 0;
         usleep(20000))
        if (vp_now() > deadline)
            return vp_fail(err, VP_E_SYSTEM, "wait for it to end", "another recording is using Xenoprof");
    struct stat status;
    if (fstat(xenoprof->lock, &status) == 0 && status.st_size > 0)
        wind_down(&xenoprof->xen);
    if (is_in_use(&xenoprof->xen))
        return vp_fail(err, VP_E_SYSTEM, "shut that down first", "another profiler is using Xenoprof");
    return ftruncate(xenoprof->lock, 1) == 0 || vp_fail_errno(err, NULL, "cannot write " LOCK_FILE);
}

static bool initialise(struct vp_xenoprof *xenoprof, struct vp_err *err)
{
    struct vp_xenoprof_init *cpu = &xenoprof->cpu;
    if (exchange(&xenoprof->xen, VP_XENOPROF_INIT, cpu, sizeof *cpu)) {
        cpu->cpu_type[sizeof cpu->cpu_type - 1] = 0;
        return cpu->is_primary || vp_fail(err, VP_E_DENIED, NULL, "Xenoprof obeys only the hardware domain");
    }
    if (errno == ENOSYS || errno == ENODEV)
        return vp_fail(err, VP_E_UNSUPPORTED, NULL, "%s",
                       errno == ENODEV ? "Xenoprof does not know this CPU"
                                       : "this Xen has no Xenoprof, or dom0 is not PV");
    return vp_fail_errno(err, NULL, "cannot initialise Xenoprof");
}

bool vp_xenoprof_open(struct vp_xenoprof *xenoprof, struct vp_err *err)
{
    *xenoprof = (struct vp_xenoprof){.lock = -1, .guard = -1};
    if (!vp_xen_open(&xenoprof->xen, err) || !take_lock(xenoprof, err))
        return false;
    xenoprof->guard = vp_xen_guard_start(&xenoprof->xen, give_up, xenoprof->lock, err);
    return xenoprof->guard >= 0 && initialise(xenoprof, err);
}

void vp_xenoprof_close(struct vp_xenoprof *xenoprof)
{
    if (xenoprof->guard >= 0) {
        vp_xenoprof_end(xenoprof);
        shutdown(xenoprof->guard, SHUT_WR);
        vp_wait_readable(xenoprof->guard, vp_now() + GUARD_LIMIT);
    }
    vp_fd_drop(&xenoprof->guard);
    vp_fd_drop(&xenoprof->lock);
    vp_xen_close(&xenoprof->xen);
}

static bool map_rings(struct vp_xenoprof *xenoprof, uint16_t id, struct vp_xenoprof_buffers rings,
                      struct vp_err *err)
{
    uint64_t pages = ((uint64_t)(uint32_t)rings.count * (uint32_t)rings.size + VP_PAGE - 1) / VP_PAGE;
    struct vp_xenoprof_domain domain = {.id = id, .size = (size_t)pages * VP_PAGE};
    if (pages <= VP_XENOPROF_MAX_PAGES)
        domain.mapped = vp_xen_map(xenoprof->xen.fd, VP_XEN_SELF, rings.address / VP_PAGE, (size_t)pages,
                                   PROT_READ | PROT_WRITE);
    if (!domain.mapped)
        return vp_fail(err, VP_E_SYSTEM, NULL, "cannot map Xenoprof's buffers for domain %u", id);
    struct vp_xenoprof_reader reader;
    for (size_t i = 0; i < (size_t)rings.count; i++)
        if (vp_xenoprof_reader_open(&reader, (char *)domain.mapped + i * (size_t)rings.size,
                                    (size_t)rings.size))
            vp_vec_push(&domain.readers, reader);
    vp_vec_push(&xenoprof->domains, domain);
    return domain.readers.count == (size_t)rings.count ||
           vp_fail(err, VP_E_CORRUPT, NULL, "Xenoprof's buffers for domain %u make no sense", id);
}

bool vp_xenoprof_begin(struct vp_xenoprof *xenoprof, struct vp_err *err)
{
    const struct vp_xen *xen = &xenoprof->xen;
    if (!initialise(xenoprof, err))
        return false;
    struct vp_xenoprof_buffers rings = {.capacity = AS_MANY_AS_FIT};
    memcpy(xen->page->data, &rings, sizeof rings);
    vp_xen_prepare(&xen->page->take, VP_XEN_XENOPROF, VP_XENOPROF_GET_BUFFER, (uintptr_t)xen->page->data);
    if (!vp_xen_perform(xen, &xen->page->take))
        return vp_fail_errno(err, errno == EBUSY ? "stop the domains that use the vPMU" : NULL,
                             "Xenoprof cannot have the counters");
    memcpy(&rings, xen->page->data, sizeof rings);
    return (exchange(xen, VP_XENOPROF_SET_ACTIVE, &(uint16_t){0}, sizeof(uint16_t)) ||
            vp_fail_errno(err, NULL, "Xenoprof does not take dom0")) &&
           map_rings(xenoprof, 0, rings, err);
}

bool vp_xenoprof_add(struct vp_xenoprof *xenoprof, uint16_t domain, struct vp_err *err)
{
    struct vp_xenoprof_passive passive = {.domain = domain, .capacity = AS_MANY_AS_FIT};
    if (exchange(&xenoprof->xen, VP_XENOPROF_SET_PASSIVE, &passive, sizeof passive))
        return map_rings(xenoprof, domain,
                         (struct vp_xenoprof_buffers){0, passive.count, passive.size, passive.address}, err);
    if (errno == E2BIG)
        return vp_fail(err, VP_E_UNSUPPORTED, "record fewer domains at once",
                       "Xenoprof takes at most %d domains", VP_XENOPROF_MAX_DOMAINS);
    return vp_fail_errno(err, errno == EBUSY ? "stop the OProfile driver in that domain" : NULL,
                         "Xenoprof does not take domain %u", domain);
}

bool vp_xenoprof_arm(struct vp_xenoprof *xenoprof,
                     const struct vp_xenoprof_counter counters[VP_XENOPROF_MAX_COUNTERS], uint64_t callers,
                     struct vp_err *err)
{
    const struct vp_xen *xen = &xenoprof->xen;
    if (!order(xen, VP_XENOPROF_RESERVE))
        return vp_fail_errno(err, errno == EBUSY ? "boot Xen without its watchdog" : NULL,
                             "Xenoprof cannot reserve the counters");
    bool done = exchange(xen, VP_XENOPROF_SET_BACKTRACE, &callers, sizeof callers);
    for (size_t i = 0; done && i < VP_XENOPROF_MAX_COUNTERS; i++) {
        struct vp_xenoprof_counter counter = counters[i];
        done = exchange(xen, VP_XENOPROF_COUNTER, &counter, sizeof counter);
    }
    return (done && order(xen, VP_XENOPROF_SET_UP) && order(xen, VP_XENOPROF_ENABLE)) ||
           vp_fail_errno(err, NULL, "Xenoprof cannot set up the counters");
}

bool vp_xenoprof_start(struct vp_xenoprof *xenoprof, struct vp_err *err)
{
    return order(&xenoprof->xen, VP_XENOPROF_START) || vp_fail_errno(err, NULL, "cannot start Xenoprof");
}

void vp_xenoprof_stop(struct vp_xenoprof *xenoprof)
{
    order(&xenoprof->xen, VP_XENOPROF_STOP);
}

void vp_xenoprof_end(struct vp_xenoprof *xenoprof)
{
    /* First: with the last hold on a dying domain, Xen frees its rings. */
    VP_EACH (domain, &xenoprof->domains) {
        munmap(domain->mapped, domain->size);
        vp_vec_free(&domain->readers);
    }
    vp_vec_free(&xenoprof->domains);
    wind_down(&xenoprof->xen);
}
