#include "source/kvm/last_exit.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/file.h"
#include "perfabi/open.h"
#include "perfabi/pmu.h"
#include "perfabi/records.h"
#include "source/kvm/cpu.h"

/* A record has a header, the time, the CPU, the length of the tracepoint's own bytes, and those. */
enum { TIME_AT = 8, CPU_AT = 16, FIELDS_AT = 28, LONGEST_RECORD = 128, RECORDS_READ = 4 };
#define INTERRUPTS_RING (128 * VP_KIB)

/* 0 if there is no such field. */
static uint32_t offset_of(const char *format, const char *name)
{
    VP_FREED char *field = vp_format(" %s;", name);
    const char *line = strstr(format, field);
    uint64_t offset = line ? vp_number_after(line, "offset:", 10) : 0;
    return offset < LONGEST_RECORD - FIELDS_AT - sizeof(uint64_t) ? (uint32_t)offset : 0;
}

bool vp_kvm_tracepoints_find(struct vp_kvm_tracepoints *out)
{
    VP_FREED char *entry = vp_tracepoint_format("kvm/kvm_entry");
    VP_FREED char *exit = vp_tracepoint_format("kvm/kvm_exit");
    if (!entry || !exit)
        return false;
    struct vp_kvm_tracepoints found = {(uint32_t)vp_number_after(entry, "\nID:", 10),
                                       (uint32_t)vp_number_after(exit, "\nID:", 10),
                                       offset_of(entry, "vcpu_id"), offset_of(exit, vp_kvm_cpu.reason_field),
                                       offset_of(exit, vp_kvm_cpu.pc_field)};
    if ((vp_kvm_cpu.sync && !found.vcpu_at) || !found.reason_at || !found.pc_at)
        return false;
    *out = found;
    return true;
}

static size_t page(void)
{
    return (size_t)getpagesize();
}

static int open_tracepoint(uint32_t id, uint32_t tid)
{
    struct perf_event_attr attr = vp_perf_attr(PERF_TYPE_TRACEPOINT, id);
    attr.sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_RAW;
    attr.sample_period = 1;
    attr.write_backward = 1;
    return vp_perf_open(&attr, (pid_t)tid, -1, 0);
}

/* Takes the descriptors, of which `entries` may be -1. A ring that we cannot write to is one that the kernel
 * overwrites. */
static bool map_ring(struct vp_kvm_exit_watch *watch, struct vp_kvm_tracepoints format, int *entries,
                     int *exits, size_t size)
{
    void *pages = mmap(NULL, page() + size, PROT_READ, MAP_SHARED, *exits, 0);
    if (pages == MAP_FAILED)
        return false;
    *watch =
        (struct vp_kvm_exit_watch){format, vp_fd_move(entries), vp_fd_move(exits), pages, size, vp_now()};
    if (watch->entries < 0 || ioctl(watch->entries, PERF_EVENT_IOC_SET_OUTPUT, watch->exits) == 0)
        return true;
    vp_kvm_exit_watch_close(watch);
    return false;
}

bool vp_kvm_exit_watch_open(struct vp_kvm_exit_watch *watch, struct vp_kvm_tracepoints format, uint32_t tid)
{
    VP_CLOSED int entries = open_tracepoint(format.entry, tid);
    VP_CLOSED int exits = open_tracepoint(format.exit, tid);
    return entries >= 0 && exits >= 0 && map_ring(watch, format, &entries, &exits, page());
}

bool vp_kvm_interrupt_watch_open(struct vp_kvm_exit_watch *watch, struct vp_kvm_tracepoints format,
                                 uint32_t tid)
{
    VP_CLOSED int exits = open_tracepoint(format.exit, tid);
    VP_FREED char *filter = vp_format("%s == %u", vp_kvm_cpu.reason_field, vp_kvm_interrupt_reason());
    return exits >= 0 && ioctl(exits, PERF_EVENT_IOC_SET_FILTER, filter) == 0 &&
           map_ring(watch, format, &(int){-1}, &exits, VP_MAX(INTERRUPTS_RING, page()));
}

void vp_kvm_exit_watch_close(struct vp_kvm_exit_watch *watch)
{
    if (!watch->pages)
        return;
    munmap((void *)watch->pages, page() + watch->size);
    vp_fd_drop(&watch->entries);
    vp_fd_drop(&watch->exits);
    watch->pages = NULL;
}

static uint64_t head_of(const struct vp_kvm_exit_watch *watch)
{
    return __atomic_load_n(&((const struct perf_event_mmap_page *)watch->pages)->data_head, __ATOMIC_ACQUIRE);
}

/* Copies the start of the record at that position, and moves on to the one before it. False if there is none,
 * or the thread may have come round to it. */
static bool read_back(const struct vp_kvm_exit_watch *watch, uint64_t *position,
                      uint8_t record[static LONGEST_RECORD])
{
    for (size_t at = 0; at < LONGEST_RECORD; at += 8)
        memcpy(record + at, watch->pages + page() + ((*position + at) & (watch->size - 1)), 8);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    struct perf_event_header header;
    memcpy(&header, record, sizeof header);
    *position += header.size;
    return header.type == PERF_RECORD_SAMPLE && header.size > 0 && header.size % 8 == 0 &&
           *position - head_of(watch) < watch->size / 4 * 3;
}

bool vp_kvm_last_exit(const struct vp_kvm_exit_watch *watch, struct vp_kvm_last_exit *out)
{
    const struct vp_kvm_tracepoints *format = &watch->format;
    uint64_t position = out->progress = head_of(watch);
    uint8_t record[LONGEST_RECORD];
    const uint8_t *fields = record + FIELDS_AT;
    bool entered = false, left = false;
    for (int i = 0; i < RECORDS_READ && !(entered && left) && read_back(watch, &position, record); i++) {
        bool is_entry = vp_load(fields, 2) == format->entry;
        if (i == 0) {
            out->in_guest = is_entry;
            out->cpu = (uint32_t)vp_load(record + CPU_AT, 4);
        }
        if (is_entry && !entered)
            out->id = (uint32_t)vp_load(fields + format->vcpu_at, 4);
        if (!is_entry && !left) {
            out->reason = (uint32_t)vp_load(fields + format->reason_at, 4);
            out->pc = vp_load(fields + format->pc_at, 8);
        }
        entered |= is_entry;
        left |= !is_entry;
    }
    return entered && left;
}

/* A tick that interrupted the guest has an exit of its own at the same address. Some kernels trace that just
 * before the tick, and others just after. */
bool vp_kvm_tick_followed_exit(const struct vp_kvm_exit_watch *watch, uint64_t time, uint64_t pc)
{
    uint8_t record[LONGEST_RECORD];
    bool next_is_there = false;
    for (uint64_t position = head_of(watch); read_back(watch, &position, record);) {
        bool is_there = vp_load(record + FIELDS_AT + watch->format.pc_at, 8) == pc;
        if (vp_load(record + TIME_AT, 8) <= time)
            return (!is_there || vp_kvm_cpu.traces_exit_last) && !next_is_there;
        next_is_there = is_there;
    }
    bool saw_all = vp_load(record, 4) == 0 && time > watch->opened; /* the ring has not come round */
    return saw_all && !next_is_there;
}
