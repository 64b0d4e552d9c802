#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/clock.h"

static void raise_limit(int resource)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0)
        setrlimit(resource, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void vp_raise_file_limit(void)
{
    raise_limit(RLIMIT_NOFILE);
}

void vp_raise_locked_memory_limit(void)
{
    raise_limit(RLIMIT_MEMLOCK);
}

bool vp_is_file_in(int fd, int folder, const char *name, int flags)
{
    struct stat own, named;
    return fstat(fd, &own) == 0 && fstatat(folder, name, &named, flags) == 0 && own.st_dev == named.st_dev &&
           own.st_ino == named.st_ino;
}

bool vp_is_file_at(int fd, const char *path)
{
    return vp_is_file_in(fd, AT_FDCWD, path, 0);
}

/* These pass for regular files, but to read one may block, or act on a device. */
static bool is_kernel_interface(int handle)
{
    struct statfs system;
    return fstatfs(handle, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
            system.f_type == DEBUGFS_MAGIC || system.f_type == TRACEFS_MAGIC);
}

int vp_reopen_if_regular(int handle, struct stat *status)
{
    if (handle < 0)
        return -1;
    int fd = -1;
    if (fstat(handle, status) == 0) {
        bool regular = S_ISREG(status->st_mode) && !is_kernel_interface(handle);
        errno = S_ISDIR(status->st_mode) ? EISDIR : EINVAL;
        if (regular)
            fd = vp_openf(O_RDONLY | O_NONBLOCK, "/proc/self/fd/%d", handle);
    }
    vp_fd_drop(&handle);
    return fd;
}

int vp_open_regular(const char *path, struct stat *status)
{
    return vp_reopen_if_regular(open(path, O_PATH | O_CLOEXEC), status);
}

int vp_open_without_links(int root, const char *path)
{
    VP_FREED char *parts = vp_strdup(path);
    char *rest = NULL;
    int at = fcntl(root, F_DUPFD_CLOEXEC, 0);
    for (char *part = strtok_r(parts, "/", &rest); part && at >= 0; part = strtok_r(NULL, "/", &rest)) {
        errno = EXDEV;
        int next = strcmp(part, "..") == 0 ? -1 : openat(at, part, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        vp_fd_drop(&at);
        at = next;
    }
    return at;
}

int vp_open_under(const char *root, const char *path)
{
    VP_CLOSED int folder = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int handle = (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
    if (handle < 0 && (errno == ENOSYS || errno == EPERM)) /* before Linux 5.6 */
        handle = vp_open_without_links(folder, path);
    return handle;
}

int vp_open_regular_under(const char *root, const char *path, struct stat *status)
{
    return vp_reopen_if_regular(vp_open_under(root, path), status);
}

bool vp_is_unchanged(int fd, const struct stat *opened)
{
    struct stat now;
    return fstat(fd, &now) == 0 && now.st_size == opened->st_size &&
           now.st_mtim.tv_sec == opened->st_mtim.tv_sec && now.st_mtim.tv_nsec == opened->st_mtim.tv_nsec;
}

uint64_t vp_monotonic_of_file_time(struct timespec time, uint64_t now)
{
    /* It is the time of the last tick before the write. */
    struct timespec tick = {0};
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    uint64_t age = vp_clock(CLOCK_REALTIME) - (uint64_t)time.tv_sec * VP_SECOND -
                   (uint64_t)(time.tv_nsec + tick.tv_nsec);
    return (int64_t)age < 0 ? now : now - VP_MIN(age, now);
}

static bool has_writer_within(int fd, off_t start, off_t length)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = start, .l_len = length};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool vp_has_writer(int fd)
{
    return has_writer_within(fd, 0, 0);
}

bool vp_lock_as_writer(int fd, off_t start, off_t length)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = start, .l_len = length}) ==
               0 ||
           !has_writer_within(fd, start, length);
}

/* Accounts for one transfer; false ends the loop that calls it. */
static bool progressed(ssize_t result, size_t *done)
{
    if (result > 0)
        *done += (size_t)result;
    else if (result == 0)
        errno = ENODATA;
    return result > 0 || errno == EINTR;
}

bool vp_read_at(int fd, uint64_t offset, void *out, size_t count)
{
    for (size_t done = 0; done < count;)
        if (!progressed(pread(fd, (char *)out + done, count - done, (off_t)(offset + done)), &done))
            return false;
    return true;
}

bool vp_read_all(int fd, void *out, size_t count)
{
    for (size_t done = 0; done < count;)
        if (!progressed(read(fd, (char *)out + done, count - done), &done))
            return false;
    return true;
}

bool vp_write_all(int fd, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;)
        if (!progressed(write(fd, (const char *)bytes + done, count - done), &done))
            return false;
    return true;
}

bool vp_flush_stdout(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return false;
    int copy = dup(STDOUT_FILENO); /* NFS tells of a full disk only when a descriptor is closed */
    return copy < 0 || close(copy) == 0;
}

ssize_t vp_read_some(int fd, struct vp_buffer *into, size_t most)
{
    ssize_t result;
    do
        result = read(fd, vp_buffer_room(into, most), most);
    while (result < 0 && errno == EINTR);
    if (result > 0)
        into->count += (size_t)result;
    return result;
}

char *vp_read_text(const char *path, size_t limit)
{
    VP_CLOSED int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    struct vp_buffer content = {0};
    ssize_t result;
    do
        result = vp_read_some(fd, &content, VP_MIN(content.count + 4096, 256 * VP_KIB));
    while (result > 0 && content.count <= limit);
    if (result == 0)
        return vp_buffer_text(&content);
    if (result > 0)
        errno = EFBIG;
    vp_buffer_free(&content);
    return NULL;
}

char *vp_read_textf(size_t limit, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    VP_FREED char *path = vp_vformat(format, args);
    va_end(args);
    return vp_read_text(path, limit);
}

/* It allocates nothing, since an output's draft would be left behind if memory ran out while it is renamed.
 */
int vp_openf(int flags, const char *format, ...)
{
    char path[PATH_MAX + 1]; /* one that is cut to this length is still too long to open */
    va_list args;
    va_start(args, format);
    vsnprintf(path, sizeof path, format, args);
    va_end(args);
    return open(path, flags | O_CLOEXEC);
}

char *vp_real_path(const char *path)
{
    char *real = realpath(path, NULL);
    if (!real)
        vp_end_if_out_of_memory();
    return real;
}

int64_t vp_read_number(const char *path, int64_t fallback)
{
    VP_FREED char *text = vp_read_text(path, 4096);
    if (!text)
        return fallback;
    char *end;
    int64_t value = strtoll(text, &end, 10);
    return end == text ? fallback : value;
}

static ssize_t append(void *buffer, const char *bytes, size_t count)
{
    vp_buffer_put(buffer, bytes, count);
    return (ssize_t)count;
}

FILE *vp_buffer_stream(struct vp_buffer *into)
{
    return vp_allocated(fopencookie(into, "w", (cookie_io_functions_t){.write = append}));
}

bool vp_copy_range(int to, int from, uint64_t offset, uint64_t count)
{
    VP_FREED uint8_t *block = vp_realloc(NULL, VP_MIB, 1);
    for (size_t piece; count > 0; offset += piece, count -= piece) {
        piece = (size_t)VP_MIN(count, (uint64_t)VP_MIB);
        if (!vp_read_at(from, offset, block, piece) || !vp_write_all(to, block, piece))
            return false;
    }
    return true;
}
