#include "disk/helper/device.h"

#include <libnbd.h>
#include <string.h>

#include "base/file.h"

enum { SECTOR = 4096, PIECE = 2 << 20 };

struct vp_device {
    int fd;
    struct nbd_handle *nbd;
    uint64_t size;
};

struct vp_device *vp_device_new(int fd)
{
    struct vp_device *device = vp_new(struct vp_device);
    struct stat status;
    device->fd = fd;
    if (fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode)) {
        device->nbd = vp_allocated(nbd_create());
        nbd_aio_connect_socket(device->nbd, fd);
    }
    return device;
}

/* In whole sectors and into aligned memory, as O_DIRECT demands. */
static bool read_device(void *context, uint64_t offset, void *out, size_t count)
{
    static _Alignas(SECTOR) uint8_t sectors[PIECE];
    const struct vp_device *device = context;
    for (size_t done = 0, part; done < count; done += part) {
        size_t skipped = (offset + done) % SECTOR;
        uint64_t start = offset + done - skipped;
        part = VP_MIN(count - done, PIECE - skipped);
        size_t span = (skipped + part + SECTOR - 1) / SECTOR * SECTOR;
        if (device->nbd
                ? nbd_pread(device->nbd, sectors, (size_t)VP_MIN(span, device->size - start), start, 0) != 0
                : pread(device->fd, sectors, span, (off_t)start) < (ssize_t)(skipped + part))
            return false;
        memcpy((uint8_t *)out + done, sectors + skipped, part);
    }
    return true;
}

bool vp_device_open(struct vp_device *device, struct vp_bytes *out)
{
    while (device->nbd && nbd_aio_is_connecting(device->nbd) && nbd_poll(device->nbd, -1) >= 0) {
    }
    int64_t size = device->nbd ? nbd_get_size(device->nbd) : lseek(device->fd, 0, SEEK_END);
    *out = (struct vp_bytes){read_device, device, device->size = (uint64_t)size};
    return size >= 0;
}

struct extents {
    size_t count;
    struct vp_extent at[];
};

static bool read_extents(void *context, uint64_t offset, void *out, size_t count)
{
    const struct extents *all = context;
    for (size_t done = 0, part; done < count; done += part) {
        const struct vp_extent *extent =
            &all->at[vp_upper_bound(all->at, all->count, sizeof *all->at, offset + done) - 1];
        uint64_t within = offset + done - extent->start;
        part = (size_t)VP_MIN(count - done, extent->size - within);
        if (!vp_bytes_read(&extent->on, extent->at + within, (uint8_t *)out + done, part))
            return false;
    }
    return true;
}

struct vp_bytes vp_bytes_of_extents(const struct vp_extent *extents, size_t count)
{
    struct extents *all = vp_alloc(1, sizeof *all + count * sizeof *extents);
    all->count = count;
    memcpy(all->at, extents, count * sizeof *extents);
    return (struct vp_bytes){read_extents, all, extents[count - 1].start + extents[count - 1].size};
}
