/* LD_PRELOAD: makes the Nth call of one kind fail, in a process and those that it forks.
 *   FAULT=alloc   malloc, calloc or realloc, those within libraries too
 *   FAULT=write   with ENOSPC, as do all later writes to a file; the first takes half of its bytes
 *   FAULT=short   every write takes at most N bytes
 *   FAULT=finish  fdatasync, or closing a written file, with EIO
 *   FAULT=stall   a reading of the boot clock, which comes late, as if the caller had lost its CPU
 * FAULT_AT is N, and FAULT_COUNT a file that gets the number of such calls at a clean exit. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static const char *kind = "", *count_path;
static long at, calls;

__attribute__((constructor)) static void start(void)
{
    const char *number = getenv("FAULT_AT"), *named = getenv("FAULT");
    at = number ? atol(number) : 0;
    count_path = getenv("FAULT_COUNT");
    unsetenv("LD_PRELOAD"); /* the programs that it runs are not under test */
    kind = named ? named : "";
}

__attribute__((destructor)) static void finish(void)
{
    kind = "";
    int fd = count_path ? open(count_path, O_WRONLY | O_CREAT | O_TRUNC, 0600) : -1;
    dprintf(fd, "%ld", calls);
}

static bool fails(const char *wanted, int error)
{
    if (strcmp(kind, wanted) != 0 || __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) != at)
        return false;
    errno = error;
    return true;
}

void *malloc(size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails("alloc", ENOMEM) ? NULL : __libc_realloc(old, size);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock == CLOCK_BOOTTIME && fails("stall", errno))
        usleep(100000);
    return (int)syscall(SYS_clock_gettime, clock, time);
}

static bool is_written_file(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
}

ssize_t write(int fd, const void *bytes, size_t count)
{
    if (strcmp(kind, "short") == 0 && at > 0 && count > (size_t)at && is_written_file(fd))
        count = (size_t)at;
    if (strcmp(kind, "write") == 0 && is_written_file(fd)) {
        errno = ENOSPC;
        if (at > 0 && calls >= at)
            return -1;
        if (fails("write", ENOSPC) && (count /= 2) == 0)
            return -1;
    }
    return syscall(SYS_write, fd, bytes, count);
}

/* What is only in memory cannot fail so. */
static bool fails_to_finish(int fd)
{
    return is_written_file(fd) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY && fails("finish", EIO);
}

int fdatasync(int fd)
{
    return fails_to_finish(fd) ? -1 : (int)syscall(SYS_fdatasync, fd);
}

int close(int fd)
{
    bool failed = fails_to_finish(fd);
    return syscall(SYS_close, fd) != 0 || failed ? -1 : 0;
}

int fclose(FILE *stream)
{
    int (*real)(FILE *) = (int (*)(FILE *))dlsym(RTLD_NEXT, "fclose");
    int fd = fileno(stream);
    bool failed = fd >= 0 && fails_to_finish(fd);
    if (real(stream) != 0)
        return EOF;
    errno = failed ? EIO : errno;
    return failed ? EOF : 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
