/* virtprof-confine.so is preloaded into qemu-nbd, which takes images only by their paths. It enters the
 * sandbox before the program starts, and answers `open` with the descriptors that the program was given. */
#undef _FILE_OFFSET_BITS /* which would rename the functions below, as would the next */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/sandbox.h"
#include "disk/export.h"

#define EXPORTED __attribute__((visibility("default")))

static int open_given(const char *path)
{
    if (strncmp(path, VP_CONFINED_IMAGE, strlen(VP_CONFINED_IMAGE)) == 0)
        return fcntl((int)strtol(path + strlen(VP_CONFINED_IMAGE), NULL, 10), F_DUPFD, 0);
    errno = ENOENT;
    return -1;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-*,readability-inconsistent-declaration-parameter-name)
EXPORTED int open64(const char *path, int flags, ...)
{
    (void)flags;
    return open_given(path);
}

EXPORTED int open(const char *path, int flags, ...) __attribute__((alias("open64")));
EXPORTED int __open_2(const char *path, int flags, ...) __attribute__((alias("open64"), nonnull(1)));
EXPORTED int __open64_2(const char *path, int flags, ...) __attribute__((alias("open64"), nonnull(1)));
// NOLINTEND(bugprone-reserved-identifier,cert-*,readability-inconsistent-declaration-parameter-name)

__attribute__((constructor)) static void confine(void)
{
    struct vp_err err;
    if (!vp_sandbox_enter_as_server(&err)) {
        dprintf(STDERR_FILENO, "%s\n", err.cause);
        _exit(1);
    }
}
