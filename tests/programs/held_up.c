/* held_up SCENE [ARGUMENT]...: threads that wait, in known places. It prints "ready" once they are started.
 *   disk FILE   writes and syncs the file, again and again
 *   mapped FILE reads the file through a mapping, with its pages dropped each time
 *   inode FILE  two threads extend the file with direct writes, for which one waits for the other's lock
 *   flock FILE  holds a lock on the file, and has a child wait for it
 *   mutex       one thread holds a mutex nearly always, and two others want it
 *   deadlock    two threads take two mutexes in opposite orders
 *   pipe        reads from a pipe that nobody writes to
 *   epoll       waits in epoll_wait, and ends if that is interrupted
 *   shares MS   sleeps for three times MS milliseconds in one function and for MS in another, by turns
 *   sleepers N  has N threads that sleep for good
 *   churn       starts and ends threads and processes without a rest
 *   hop         goes in and out of short sleeps at two depths of its stack */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
enum { BLOCK = 4096, MAPPED_BYTES = 64 * BLOCK, SMALL_STACK = 64 << 10 };

static volatile int sink;
static const char *argument;
static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static _Alignas(BLOCK) char block[BLOCK];

static void start(void *(*run)(void *), const char *name)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    if (pthread_create(&thread, &attributes, run, NULL) != 0)
        exit(1);
    if (name)
        pthread_setname_np(thread, name);
}

static void ready(void)
{
    puts("ready");
    fflush(stdout);
}

KEPT static void commit_record(int fd)
{
    sink += (int)pwrite(fd, block, sizeof block, 0);
    sink += fdatasync(fd);
}

KEPT static void touch_pages(int fd)
{
    char *pages = mmap(NULL, MAPPED_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    madvise(pages, MAPPED_BYTES, MADV_RANDOM);
    for (int at = 0; at < MAPPED_BYTES; at += BLOCK)
        sink += pages[at];
    munmap(pages, MAPPED_BYTES);
    sink += posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

KEPT static void *append_directly(void *unused)
{
    for (int fd = open(argument, O_WRONLY | O_CREAT | O_APPEND | O_DIRECT, 0600);
         write(fd, block, BLOCK) > 0;)
        sink++;
    return unused;
}

KEPT static void lock_file(void)
{
    sink += flock(open(argument, O_RDWR | O_CREAT, 0600), LOCK_EX);
}

KEPT static void *hoard(void *unused)
{
    for (; !pthread_mutex_lock(&first); usleep(200)) {
        usleep(200000);
        pthread_mutex_unlock(&first);
    }
    return unused;
}

#define WANTER(name)                                                                                         \
    KEPT static void *name(void *unused)                                                                     \
    {                                                                                                        \
        for (; !pthread_mutex_lock(&first); usleep(1000))                                                    \
            pthread_mutex_unlock(&first);                                                                    \
        return unused;                                                                                       \
    }
WANTER(update_balance)
WANTER(audit_balance)

#define LOCKER(name, held, wanted)                                                                           \
    KEPT static void *name(void *unused)                                                                     \
    {                                                                                                        \
        pthread_mutex_lock(&(held));                                                                         \
        pthread_barrier_wait(&both);                                                                         \
        sink += pthread_mutex_lock(&(wanted));                                                               \
        return unused;                                                                                       \
    }
LOCKER(pay_left, first, second)
LOCKER(pay_right, second, first)

KEPT static void await_order(void)
{
    int ends[2];
    if (pipe(ends) == 0)
        sink += (int)read(ends[0], block, 1);
}

KEPT static void await_events(void)
{
    sink += epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1);
}

#define NAPPER(name)                                                                                         \
    KEPT static void name(unsigned microseconds)                                                             \
    {                                                                                                        \
        sink += usleep(microseconds);                                                                        \
    }
NAPPER(wait_long)
NAPPER(wait_short)
NAPPER(inner_of_left)
NAPPER(inner_of_right)

KEPT static void left(void)
{
    volatile char room[200] = {0};
    inner_of_left(1 + room[0]);
    sink++;
}

KEPT static void right(void)
{
    inner_of_right(1);
    sink++;
}

KEPT static void *sleep_for_good(void *unused)
{
    while (pause())
        sink++;
    return unused;
}

static void *end_at_once(void *unused)
{
    return unused;
}

static void churn(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, end_at_once, NULL) == 0)
        pthread_join(thread, NULL);
    if (fork() == 0)
        _exit(0);
    wait(NULL);
}

static void set_up(const char *scene)
{
    if (strcmp(scene, "inode") == 0) {
        start(append_directly, "one");
        start(append_directly, "other");
    } else if (strcmp(scene, "flock") == 0) {
        lock_file();
        if (fork() == 0) {
            lock_file();
            _exit(0);
        }
    } else if (strcmp(scene, "mutex") == 0) {
        start(hoard, "hoarder");
        start(update_balance, "updater");
        start(audit_balance, "auditor");
    } else if (strcmp(scene, "deadlock") == 0) {
        pthread_barrier_init(&both, NULL, 2);
        start(pay_left, "left");
        start(pay_right, "right");
    }
    for (long i = strcmp(scene, "sleepers") == 0 ? strtol(argument, NULL, 10) : 0; i > 0; i--)
        start(sleep_for_good, NULL);
}

int main(int argc, char **argv)
{
    const char *scene = argc > 1 ? argv[1] : "";
    argument = argc > 2 ? argv[2] : "";
    set_up(scene);
    int fd = strcmp(scene, "disk") == 0 || strcmp(scene, "mapped") == 0
                 ? open(argument, O_RDWR | O_CREAT, 0600)
                 : -1;
    for (int at = 0; strcmp(scene, "mapped") == 0 && at < MAPPED_BYTES; at += BLOCK)
        sink += (int)write(fd, block, BLOCK);
    if (fd >= 0)
        fsync(fd);
    ready();
    for (unsigned nap = 1000 * (unsigned)strtoul(argument, NULL, 10); strcmp(scene, "epoll") != 0;) {
        if (strcmp(scene, "disk") == 0) {
            commit_record(fd);
        } else if (strcmp(scene, "mapped") == 0) {
            touch_pages(fd);
        } else if (strcmp(scene, "pipe") == 0) {
            await_order();
        } else if (strcmp(scene, "shares") == 0) {
            wait_long(3 * nap);
            wait_short(nap);
        } else if (strcmp(scene, "hop") == 0) {
            left();
            right();
        } else if (strcmp(scene, "churn") == 0) {
            churn();
        } else {
            pause();
        }
    }
    await_events();
    return 1;
}
