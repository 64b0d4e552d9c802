#include "source/kvm/sync.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "source/kvm/cpu.h"
#include "source/kvm/vmm.h"

/* It goes at the end of the room for registers, of which KVM fills a quarter. */
static const char mark[8] = {'v', 'i', 'r', 't', 'p', 'r', 'o', 'f'};
static const struct kvm_run unused;
#define VALID_AT offsetof(struct kvm_run, kvm_valid_regs)
#define REGISTERS_AT offsetof(struct kvm_run, s)
#define MARK_AT (REGISTERS_AT + sizeof unused.s - sizeof mark)

enum use { UNREADABLE, UNUSED, MARKED, ASKED, OF_VMM, TAKEN_OVER };

static enum use use_of(int memory_fd, uint64_t address)
{
    struct kvm_run run;
    if (!vp_read_at(memory_fd, address, &run, sizeof run))
        return UNREADABLE;
    if (memcmp((char *)&run + MARK_AT, mark, sizeof mark) != 0)
        return run.kvm_valid_regs || run.kvm_dirty_regs ||
                       memcmp(run.s.padding, unused.s.padding, sizeof run.s) != 0
                   ? OF_VMM
                   : UNUSED;
    if (run.kvm_dirty_regs || (run.kvm_valid_regs && run.kvm_valid_regs != vp_kvm_cpu.sync->fields))
        return TAKEN_OVER;
    return run.kvm_valid_regs ? ASKED : MARKED;
}

static bool put(int fd, uint64_t address, const void *bytes, size_t count)
{
    return pwrite(fd, bytes, count, (off_t)address) == (ssize_t)count;
}

static void find_pages(struct vp_kvm_sync *sync)
{
    VP_FREED char *maps = vp_proc_maps(sync->pid, sync->pid);
    struct vp_proc_region region;
    uint32_t id;
    sync->pages.count = 0;
    for (char *rest = maps; maps && vp_proc_next_region(&rest, &region);)
        if (vp_vmm_is_vcpu_file(region.path, &id) && region.offset == 0 &&
            strcmp(region.permissions, "rw-s") == 0)
            vp_vec_push(&sync->pages, (struct vp_kvm_run_page){region.start, id});
}

/* 0 if it has none. */
static uint64_t address_of(const struct vp_kvm_sync *sync, uint32_t id)
{
    VP_EACH (page, &sync->pages)
        if (page->id == id)
            return page->address;
    return 0;
}

enum vp_kvm_sync_result vp_kvm_sync_ask(struct vp_kvm_sync *sync, int memory_fd, uint32_t id)
{
    if (address_of(sync, id) && use_of(memory_fd, address_of(sync, id)) == ASKED)
        return VP_SYNC_ASKED;
    /* Write only where the page lies now: an unplugged vCPU's address is used again. */
    VP_CLOSED int fd = vp_openf(O_RDWR, "/proc/%u/mem", sync->pid);
    find_pages(sync);
    uint64_t address = address_of(sync, id);
    enum use use = address ? use_of(fd, address) : UNREADABLE;
    if (use == TAKEN_OVER)
        put(fd, address + MARK_AT, &unused, sizeof mark);
    if (use == OF_VMM || use == TAKEN_OVER)
        return VP_SYNC_USED_BY_VMM;
    return use != UNREADABLE && put(fd, address + MARK_AT, mark, sizeof mark) &&
                   put(fd, address + VALID_AT, &vp_kvm_cpu.sync->fields, sizeof unused.kvm_valid_regs)
               ? VP_SYNC_ASKED
               : VP_SYNC_FAILED;
}

bool vp_kvm_sync_read(const struct vp_kvm_sync *sync, int memory_fd, uint32_t id, struct kvm_run *out)
{
    return address_of(sync, id) && vp_read_at(memory_fd, address_of(sync, id), out, sizeof *out) &&
           out->kvm_valid_regs == vp_kvm_cpu.sync->fields;
}

uint32_t vp_kvm_exit_to_vmm(struct vp_kvm_sync *sync, int memory_fd, uint32_t id)
{
    uint32_t reason;
    if (!address_of(sync, id))
        find_pages(sync);
    uint64_t address = address_of(sync, id);
    return address && vp_read_at(memory_fd, address + offsetof(struct kvm_run, exit_reason), &reason,
                                 sizeof reason)
               ? reason
               : KVM_EXIT_UNKNOWN;
}

void vp_kvm_sync_put_back(uint32_t pid)
{
    struct vp_kvm_sync sync = {.pid = pid};
    VP_CLOSED int fd = vp_openf(O_RDWR, "/proc/%u/mem", pid);
    bool any = false;
    find_pages(&sync);
    VP_EACH (page, &sync.pages)
        if (use_of(fd, page->address) == ASKED)
            any |= put(fd, page->address + VALID_AT, &unused, sizeof unused.kvm_valid_regs);
    /* KVM may be in the middle of its last copy, which would later look like the VMM's own. */
    struct timespec last_copy = vp_timespec(VP_MILLISECOND);
    if (any)
        nanosleep(&last_copy, NULL);
    VP_EACH (page, &sync.pages) {
        enum use use = use_of(fd, page->address);
        if (use == MARKED)
            put(fd, page->address + REGISTERS_AT, &unused, sizeof unused.s);
        else if (use == TAKEN_OVER)
            put(fd, page->address + MARK_AT, &unused, sizeof mark);
    }
    vp_vec_free(&sync.pages);
}
