/* dumped.h: a guest in a file of QEMU's dump-guest-memory. */
#pragma once

#include <err.h>

#include "base/file.h"
#include "guest/space.h"
#include "source/qemu/dump.h"

static struct vp_dump dumped;
static struct vp_bytes dumped_bytes;

/* Gives the state of its first vCPU. */
static inline const struct vp_vcpu_state *open_dump(const char *path)
{
    struct stat status;
    struct vp_err error;
    int fd = vp_open_regular(path, &status);
    if (fd < 0)
        err(2, "%s", path);
    dumped_bytes = vp_bytes_of_fd(fd, (uint64_t)status.st_size);
    if (!vp_dump_parse(dumped_bytes, path, &dumped, &error))
        errx(1, "%s", error.cause);
    return dumped.vcpus.at;
}

static inline bool read_dump(uint64_t address, void *out, size_t count)
{
    return vp_ram_map_read(&dumped.ram, dumped_bytes, address, out, count);
}
