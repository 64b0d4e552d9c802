#include "guest/linux/fetch.h"

#include <stdio.h>

#include "base/file.h"

enum { READS_FOR_MATCH = 1024 };

/* On a disk, the kernel's release goes between `before` and `after`. */
static const struct place {
    enum vp_kernel_file kind;
    enum vp_disk_action action;
    const char *before, *after;
} places[] = {
    {VP_SYSTEM_MAP, VP_FROM_DISK, "boot/System.map-", ""},
    {VP_SYSTEM_MAP, VP_FROM_DISK, "System.map-", ""}, /* /boot is a file system of its own */
    {VP_SYSTEM_MAP, VP_FROM_DISK, "usr/lib/modules/", "/System.map"},
    {VP_SYSTEM_MAP, VP_FROM_DISK, "usr/lib/debug/boot/System.map-", ""}, /* Debian's in /boot is a stub */
    {VP_DEBUG_FILE, VP_FROM_CACHE, NULL, NULL},
    {VP_DEBUG_FILE, VP_FROM_DISK, "usr/lib/debug/boot/vmlinux-", ""},
    {VP_DEBUG_FILE, VP_FROM_DISK, "usr/lib/debug/lib/modules/", "/vmlinux"},
    {VP_DEBUG_FILE, VP_FROM_ELSEWHERE, NULL, NULL},
};

static bool take(struct vp_kernel_fetch *fetch, int fd)
{
    struct vp_given given;
    struct vp_err ignored;
    uint64_t slide;
    /* The last sample may have used up its reads. */
    struct vp_ram *ram = fetch->kernel->space.ram;
    vp_ram_start(ram, &ram->memory, READS_FOR_MATCH);
    if (!vp_given_open(&given, fd, NULL, &ignored) || given.kind == VP_GIVEN_PROGRAM ||
        !vp_given_matches(&given, &fetch->kernel->space, fetch->symbols, &slide)) {
        vp_given_close(&given);
        return false;
    }
    vp_kernel_fetch_drop(fetch);
    fetch->found = given;
    fetch->slide = slide;
    return true;
}

static void ask_next(struct vp_kernel_fetch *fetch);

static void answered(struct vp_wish *wish, const struct vp_disk_answer *answer, int fd)
{
    (void)answer;
    struct vp_kernel_fetch *fetch = (struct vp_kernel_fetch *)wish;
    const struct place *place = &places[fetch->place];
    VP_CLOSED int file = fd;
    fetch->waiting = false;
    if (file >= 0 && take(fetch, file)) {
        if (place->kind == VP_DEBUG_FILE && place->action == VP_FROM_DISK &&
            fetch->found.elf.build_id.length > 0)
            vp_wishes_keep(fetch->wishes, &fetch->found.elf.build_id, true);
        for (size_t i = 0; i < VP_COUNT(places); i++)
            fetch->asked |= (unsigned)(places[i].kind <= place->kind) << i;
    }
    ask_next(fetch);
}

static void ask_next(struct vp_kernel_fetch *fetch)
{
    const struct vp_kernel *kernel = fetch->kernel;
    for (unsigned i = 0; i < VP_COUNT(places) && fetch->wishes && !fetch->waiting; i++) {
        const struct place *place = &places[i];
        if ((fetch->asked >> i & 1) || !(fetch->wanted >> place->kind & 1) ||
            (place->action != VP_FROM_DISK && kernel->build_id.length == 0))
            continue;
        struct vp_disk_request *request = &fetch->wish.request;
        fetch->wish = (struct vp_wish){{.action = place->action}, answered};
        if (place->action == VP_FROM_DISK) {
            snprintf(request->place.path, sizeof request->place.path, "%s%s%s", place->before,
                     kernel->release, place->after);
        } else {
            request->build_id = kernel->build_id;
            request->is_debug_file = true;
        }
        fetch->asked |= 1u << i;
        fetch->place = i;
        fetch->waiting = true;
        vp_wish_make(fetch->wishes, &fetch->wish, false);
    }
}

void vp_kernel_fetch_want(struct vp_kernel_fetch *fetch, enum vp_kernel_file kind)
{
    fetch->wanted |= 1u << kind;
    ask_next(fetch);
}

void vp_kernel_fetch_drop(struct vp_kernel_fetch *fetch)
{
    vp_given_close(&fetch->found);
    fetch->found = (struct vp_given){0};
}

void vp_kernel_fetch_end(struct vp_kernel_fetch *fetch)
{
    if (fetch->wishes)
        vp_wish_withdraw(fetch->wishes, &fetch->wish);
    vp_kernel_fetch_drop(fetch);
}
