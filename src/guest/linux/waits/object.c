#include "guest/linux/waits/object.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/map.h"
#include "base/text.h"
#include "guest/linux/cpu.h"
#include "guest/linux/places.h"
#include "stream/wait.h"
#include "unwind/arch.h"
#include "unwind/stack.h"

enum { PIPE_FS = 0x50495045, BLOCK_FS = 0x62646576, ANONYMOUS_FS = 0x09041934, MAX_WAITERS = 4096 };

static bool is_within(const struct vp_waiter *waiter, const char *start_of_name)
{
    for (size_t i = 0; i < waiter->depth && waiter->frames[i].mode == VP_MODE_KERNEL; i++)
        if (waiter->frames[i].symbol && vp_starts_with(waiter->frames[i].symbol, start_of_name))
            return true;
    return false;
}

/* `path` may be NULL. */
static void describe_inode(const struct vp_kernel *kernel, uint64_t inode, const char *path,
                           struct vp_wait_object *out)
{
    uint64_t super = vp_peek(kernel, inode, VP_F_INODE_SUPER),
             magic = vp_peek(kernel, super, VP_F_SUPER_MAGIC);
    uint64_t mode = vp_peek(kernel, inode, VP_F_INODE_MODE),
             number = vp_peek(kernel, inode, VP_F_INODE_NUMBER);
    char device[32] = "";
    if (vp_peek(kernel, super, VP_F_SUPER_DISK) && vp_has(kernel, VP_F_SUPER_NAME))
        vp_space_string(&kernel->space, super + vp_offset(kernel, VP_F_SUPER_NAME), device, sizeof device);
    if (magic == PIPE_FS || S_ISSOCK(mode)) {
        vp_wait_object_set(out, "%s %" PRIu64, S_ISSOCK(mode) ? "socket" : "pipe", number);
    } else if (magic == BLOCK_FS) {
        uint64_t id = vp_peek(kernel, inode, VP_F_INODE_DEVICE);
        vp_wait_object_set(out, "device %" PRIu64 ":%" PRIu64, id >> 20, id & 0xfffff);
    } else if (path && *path && mode && magic != ANONYMOUS_FS) {
        bool is_device = S_ISBLK(mode) || S_ISCHR(mode);
        bool on_disk = *device && !is_device && !S_ISFIFO(mode);
        vp_wait_object_set(out, "%s %s%s%s",
                           S_ISFIFO(mode) ? "pipe"
                           : is_device    ? "device"
                                          : "file",
                           path, on_disk ? " on " : "", on_disk ? device : "");
    } else if (path && *path && !vp_has(kernel, VP_F_INODE_MODE) && magic != ANONYMOUS_FS) {
        vp_wait_object_set(out, "file %s", path);
    }
}

/* The process that holds a lock on the file, if just one does. */
static uint32_t holder_of_file(const struct vp_kernel *kernel, uint64_t inode, enum vp_field list)
{
    uint64_t locks = vp_peek(kernel, inode, VP_F_INODE_LOCKS);
    struct vp_list held = {.head = locks + vp_offset(kernel, list), .left = locks ? MAX_WAITERS : 0};
    uint64_t holder = 0;
    for (uint64_t lock; (lock = vp_list_next(kernel, &held, VP_F_FILE_LOCK_LINK));) {
        uint64_t pid = vp_peek(kernel, lock, VP_F_FILE_LOCK_PID);
        if (holder && pid != holder)
            return 0;
        holder = pid;
    }
    return holder < INT32_MAX ? (uint32_t)holder : 0;
}

static void describe_descriptor(const struct vp_waiter *waiter, uint64_t fd, struct vp_wait_object *out)
{
    const struct vp_kernel *kernel = waiter->kernel;
    uint64_t files = vp_peek(kernel, waiter->task->identity.address, VP_F_TASK_FILES);
    uint64_t table = vp_peek(kernel, files, VP_F_FILES_TABLE);
    if (fd >= vp_peek(kernel, table, VP_F_TABLE_SIZE))
        return;
    uint64_t file = vp_peek_word(kernel, vp_peek(kernel, table, VP_F_TABLE_FILES) + fd * kernel->word);
    uint64_t inode = vp_peek(kernel, file, VP_F_FILE_INODE);
    struct vp_path room;
    if (!inode)
        return;
    describe_inode(kernel, inode, vp_file_path(kernel, file, &room), out);
    if (is_within(waiter, "locks_lock_inode_wait") || is_within(waiter, "do_lock_file_wait") ||
        is_within(waiter, "fcntl_setlk"))
        out->owner = holder_of_file(
            kernel, inode, is_within(waiter, "fcntl_setlk") ? VP_F_LOCKS_OF_RANGES : VP_F_LOCKS_OF_WHOLE);
}

/* Whatever a task queues itself with lies on its stack, and points to it. Gives the next such pointer's
 * address after `at`, or 0. */
static uint64_t next_pointer_to_task(const struct vp_waiter *waiter, uint64_t at)
{
    const struct vp_kernel *kernel = waiter->kernel;
    uint64_t value;
    for (at += kernel->word; at - waiter->task->stack < kernel->stack_size; at += kernel->word)
        if (vp_stack_read(waiter->copied, at, kernel->word, &value) &&
            value == waiter->task->identity.address)
            return at;
    return 0;
}

static void describe_page(const struct vp_waiter *waiter, struct vp_wait_object *out)
{
    const struct vp_kernel *kernel = waiter->kernel;
    for (uint64_t at = waiter->sp;
         vp_has(kernel, VP_F_PAGE_WAITER_TASK) && (at = next_pointer_to_task(waiter, at));) {
        uint64_t entry = at - vp_offset(kernel, VP_F_PAGE_WAITER_TASK);
        const struct vp_symbol *waker =
            vp_symbols_find(&kernel->functions, vp_peek(kernel, entry, VP_F_PAGE_WAITER_WAKER));
        if (!waker || strcmp(waker->name, "wake_page_function") != 0)
            continue;
        uint64_t cache = vp_peek(kernel, vp_peek(kernel, entry, VP_F_PAGE_WAITER_PAGE), VP_F_PAGE_CACHE);
        uint64_t inode = cache % 4 == 0 ? vp_peek(kernel, cache, VP_F_CACHE_INODE) : 0;
        struct vp_path room;
        if (inode && vp_peek(kernel, inode, VP_F_INODE_CACHE) == cache)
            describe_inode(kernel, inode, vp_outer_path(kernel, waiter->task->identity.address, inode, &room),
                           out);
        return;
    }
}

struct lock_kind {
    const char *slow_path, *name;
    enum vp_field waiter_task, waiter_link, waiters, owner;
    uint64_t shared_bit; /* in `owner`: readers hold it */
};

/* The head is the one link of the ring that is not on the stack of a task that it points to. 0 if none is. */
static uint64_t head_of_waiters(const struct vp_kernel *kernel, const struct lock_kind *kind, uint64_t own)
{
    for (uint64_t link = own, i = 0; i < MAX_WAITERS; i++) {
        uint64_t next = vp_peek_word(kernel, link);
        if (!next || next == own || vp_peek_word(kernel, next + kernel->word) != link)
            return 0;
        uint64_t task = vp_peek(kernel, next - vp_offset(kernel, kind->waiter_link), kind->waiter_task);
        if (next - vp_peek(kernel, task, VP_F_TASK_STACK) >= kernel->stack_size)
            return next;
        link = next;
    }
    return 0;
}

static uint32_t id_if_listed(const struct vp_waiter *waiter, uint64_t task)
{
    bool listed =
        task && waiter->threads && vp_map_get(waiter->threads, vp_thread_key(waiter->kernel, task)) == task;
    return listed ? (uint32_t)vp_peek(waiter->kernel, task, VP_F_TASK_TID) : 0;
}

/* Where the lock points to its first waiter and has no head, a waiter's saved registers still point to it. */
static uint64_t lock_by_first_waiter(const struct vp_waiter *waiter, const struct lock_kind *kind,
                                     uint64_t own)
{
    const struct vp_kernel *kernel = waiter->kernel;
    uint64_t lock;
    for (uint64_t at = waiter->sp; at < own && vp_stack_read(waiter->copied, at, kernel->word, &lock);
         at += kernel->word) {
        uint64_t first =
            lock - waiter->task->stack < kernel->stack_size ? 0 : vp_peek(kernel, lock, kind->waiters);
        uint64_t task = vp_peek(kernel, first, kind->waiter_task), link = own;
        if (!task || first - vp_peek(kernel, task, VP_F_TASK_STACK) >= kernel->stack_size ||
            lock - vp_peek(kernel, task, VP_F_TASK_STACK) < kernel->stack_size)
            continue;
        for (unsigned i = 0; link && i < MAX_WAITERS; i++, link = vp_peek_word(kernel, link))
            if (link == first + vp_offset(kernel, kind->waiter_link))
                return lock;
    }
    return 0;
}

static void describe_kernel_lock(const struct vp_waiter *waiter, const struct lock_kind *kind,
                                 struct vp_wait_object *out)
{
    enum { OWNER_FLAGS = 7 };
    const struct vp_kernel *kernel = waiter->kernel;
    if (!is_within(waiter, kind->slow_path) || !vp_has(kernel, kind->waiter_task) ||
        !vp_has(kernel, kind->waiters))
        return;
    bool has_head = kernel->layout.of[kind->waiters].size > kernel->word;
    for (uint64_t at = waiter->sp; (at = next_pointer_to_task(waiter, at));) {
        uint64_t link = at - vp_offset(kernel, kind->waiter_task) + vp_offset(kernel, kind->waiter_link);
        if (vp_peek_word(kernel, vp_peek_word(kernel, link) + kernel->word) != link)
            continue;
        uint64_t head = has_head ? head_of_waiters(kernel, kind, link) : 0;
        uint64_t lock = head       ? head - vp_offset(kernel, kind->waiters)
                        : has_head ? 0
                                   : lock_by_first_waiter(waiter, kind, link);
        if (!lock)
            continue;
        uint64_t owner = vp_peek(kernel, lock, kind->owner);
        vp_wait_object_set(out, "%s 0x%" PRIx64, kind->name, lock);
        out->owner = owner & kind->shared_bit ? 0 : id_if_listed(waiter, owner & ~(uint64_t)OWNER_FLAGS);
        return;
    }
}

static uint64_t key_of(uint64_t pid, uint64_t own_tid)
{
    return pid << 32 | (uint32_t)own_tid;
}

uint64_t vp_thread_key(const struct vp_kernel *kernel, uint64_t task)
{
    return key_of(vp_peek(kernel, task, VP_F_TASK_PID), vp_task_own_id(kernel, task));
}

static void describe_mutex(const struct vp_waiter *waiter, uint64_t futex, struct vp_wait_object *out)
{
    const struct vp_kernel *kernel = waiter->kernel;
    struct vp_space space = {kernel->space.ram, vp_task_root(kernel, waiter->task), kernel->space.paging};
    uint32_t words[VP_MUTEX_WORDS] = {0};
    vp_wait_object_set(out, "mutex 0x%" PRIx64, futex);
    if (waiter->threads && vp_space_read(&space, futex, words, sizeof words))
        out->owner = id_if_listed(
            waiter, vp_map_get(waiter->threads, key_of(waiter->task->pid, vp_mutex_owner(words))));
}

static void describe_call(const struct vp_waiter *waiter, struct vp_wait_object *out)
{
    const struct vp_kernel *kernel = waiter->kernel;
    uint64_t number;
    if (!waiter->user->abi ||
        !vp_stack_read(waiter->copied, waiter->task->stack + kernel->call_number_at, 4, &number))
        return;
    uint64_t argument = waiter->user->value[vp_arch_of(waiter->user->abi)->first_argument];
    enum vp_call_subject subject = vp_call_subject(waiter->user->abi, number);
    if (subject == VP_CALL_ON_DESCRIPTOR)
        describe_descriptor(waiter, (uint32_t)argument, out);
    else if (subject == VP_CALL_ON_FUTEX && vp_waits_for_pthread_mutex(waiter->frames, waiter->depth))
        describe_mutex(waiter, argument, out);
    else if (subject == VP_CALL_ON_FUTEX &&
             vp_wait_kind_of('S', waiter->frames, waiter->depth) == VP_WAIT_LOCK)
        vp_wait_object_set(out, "futex 0x%" PRIx64, argument);
}

void vp_find_wait_object(const struct vp_waiter *waiter, struct vp_wait_object *out)
{
    static const struct lock_kind locks[] = {
        {"__mutex_lock", "kernel mutex", VP_F_MUTEX_WAITER_TASK, VP_F_MUTEX_WAITER_LINK, VP_F_MUTEX_WAITERS,
         VP_F_MUTEX_OWNER, 0},
        {"rwsem_down_", "kernel rwsem", VP_F_RWSEM_WAITER_TASK, VP_F_RWSEM_WAITER_LINK, VP_F_RWSEM_WAITERS,
         VP_F_RWSEM_OWNER, 1},
    };
    *out = (struct vp_wait_object){0};
    for (size_t i = 0; i < VP_COUNT(locks) && !*out->text; i++)
        describe_kernel_lock(waiter, &locks[i], out);
    if (!*out->text)
        describe_call(waiter, out);
    /* A read from a pipe may wait for a page of another file. A device's number says less than its path. */
    struct vp_wait_object page = {0};
    if (is_within(waiter, "io_schedule"))
        describe_page(waiter, &page);
    if (*page.text && (!*out->text || vp_starts_with(page.text, "[file ")))
        *out = page;
}
