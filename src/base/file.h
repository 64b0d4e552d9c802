/* file.h: descriptors and whole files. On failure these leave the cause in errno. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

static inline void vp_fd_drop(int *fd)
{
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    errno = cause;
    *fd = -1;
}

static inline int vp_fd_move(int *from)
{
    int fd = *from;
    *from = -1;
    return fd;
}

#define VP_CLOSED VP_SCOPED(vp_fd_drop)

/* Raises the limit on open files as far as we may. */
void vp_raise_file_limit(void);
void vp_raise_locked_memory_limit(void);

/* Does the name or path lead to that open file? `flags` are those of fstatat. */
bool vp_is_file_in(int fd, int folder, const char *name, int flags);
bool vp_is_file_at(int fd, const char *path);

/* Opens a regular file for reading, or gives -1. A device, a FIFO or a file of /proc or /sys is never opened:
 * the path may come from a profiled process or a guest. */
int vp_open_regular(const char *path, struct stat *status);
/* The same, but neither ".." nor a symlink leads out of the folder `root`. */
int vp_open_regular_under(const char *root, const char *path, struct stat *status);

/* An O_PATH descriptor, found in the same way. */
int vp_open_under(const char *root, const char *path);
/* One that is found below a folder through no symlink and no "..". It may be of a symlink itself. */
int vp_open_without_links(int root, const char *path);
/* Turns an O_PATH descriptor, which has opened nothing yet, into a readable one. Closes it either way. */
int vp_reopen_if_regular(int handle, struct stat *status);

/* Has the file still the size and the time that it had when it was opened? */
bool vp_is_unchanged(int fd, const struct stat *opened);
/* The latest that a file with this time may have been written, on CLOCK_MONOTONIC and not after `now`. */
uint64_t vp_monotonic_of_file_time(struct timespec time, uint64_t now);

/* Is the file locked for writing, through another opening of it? Only those who may write to it can do that.
 */
bool vp_has_writer(int fd);
/* Locks `length` bytes (0: all that follow) until the last copy of `fd` is closed. False only if there is
 * another writer: a file system without locks, or a reader's lock, must not stop us. */
bool vp_lock_as_writer(int fd, off_t start, off_t length);

bool vp_read_at(int fd, uint64_t offset, void *out, size_t count);
bool vp_read_all(int fd, void *out, size_t count);
bool vp_write_all(int fd, const void *bytes, size_t count);
/* False if any of what was printed could not be written. */
bool vp_flush_stdout(void);
/* A stream that appends to `into`, which is whole after fclose. Out of memory it ends the program, where
 * open_memstream would drop text and report no error. */
FILE *vp_buffer_stream(struct vp_buffer *into);
/* Writes that part of `from` to `to`. */
bool vp_copy_range(int to, int from, uint64_t offset, uint64_t count);
/* Appends one read() of at most `most` bytes, and returns its result. */
ssize_t vp_read_some(int fd, struct vp_buffer *into, size_t most);

/* The whole content with a NUL after it, for the caller to free; NULL past `limit` bytes. Works on /proc. */
char *vp_read_text(const char *path, size_t limit);
/* These take the path as printf would. The descriptor is close-on-exec. */
char *vp_read_textf(size_t limit, const char *format, ...) VP_PRINTF(2);
int vp_openf(int flags, const char *format, ...) VP_PRINTF(2);
/* realpath, for the caller to free; NULL if there is no such file. */
char *vp_real_path(const char *path);
/* The number in a file such as a sysctl's, or `fallback`. */
int64_t vp_read_number(const char *path, int64_t fallback);
