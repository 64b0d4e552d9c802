#include "guest/linux/discover.h"

#include "base/buffer.h"
#include "guest/linux/cpu.h"
#include "guest/linux/kallsyms.h"

enum {
    CHUNK = 256 * 1024,
    MAX_SCANNED = 96 << 20, /* in one discovery */
    MAX_CANDIDATES = 8,     /* runs of digits that are examined */
};

struct scan {
    const struct vp_space *space;
    struct vp_buffer run; /* adjacent pages, up to the one being searched */
    uint64_t run_address;
    size_t scanned;
    unsigned candidates;
};

/* Pages of one kind in a range. */
struct area {
    uint64_t start, end;
    bool writable, executable;
};

static struct vp_kernel_copy copy_of(const struct scan *scan)
{
    return (struct vp_kernel_copy){scan->run.at, scan->run.count, scan->run_address,
                                   vp_paging_word(scan->space->paging)};
}

static void extend(struct scan *scan, size_t length)
{
    if (length <= scan->run.count)
        return;
    size_t more = length - scan->run.count;
    scan->run.count += vp_space_copy(scan->space, scan->run_address + scan->run.count,
                                     vp_buffer_room(&scan->run, more), more);
    scan->scanned += more;
}

static bool try_digits(struct scan *scan, size_t digits, struct vp_discovery *out)
{
    struct vp_kallsyms_tables tables;
    extend(scan, digits + VP_KALLSYMS_LOOKAHEAD);
    struct vp_kernel_copy copy = copy_of(scan);
    if (!vp_kallsyms_locate(&copy, digits, &tables))
        return false;
    extend(scan, tables.end);
    copy = copy_of(scan);
    if (!vp_kallsyms_decode(&copy, &tables, &out->symbols))
        return false;
    if (!vp_ksyms_address(&out->symbols, "_stext")) {
        vp_ksyms_free(&out->symbols);
        return false;
    }
    static const char banner[] = "Linux version ";
    const uint8_t *found = memmem(copy.bytes, copy.length, banner, sizeof banner - 1);
    out->landmark = vp_ksyms_address(&out->symbols, "linux_banner");
    /* Linux 6.1 and later hold a draft of the banner before the real one; either names the release. */
    if (!out->landmark)
        out->landmark = copy.address + (found ? (size_t)(found - copy.bytes) : tables.tokens);
    return true;
}

static bool scan_piece(struct scan *scan, uint64_t address, size_t size, struct vp_discovery *out)
{
    enum { OVERLAP = 32 };
    if (address - scan->run_address > scan->run.count) {
        scan->run_address = address;
        scan->run.count = 0;
    }
    size_t start = (size_t)(address - scan->run_address), end = start + size;
    extend(scan, end);
    for (size_t from = start - VP_MIN(start, (size_t)OVERLAP); scan->candidates < MAX_CANDIDATES; from++) {
        struct vp_kernel_copy copy = copy_of(scan);
        copy.length = VP_MIN(copy.length, end);
        from = vp_kallsyms_find_digits(&copy, from);
        if (from == SIZE_MAX)
            break;
        scan->candidates++;
        if (try_digits(scan, from, out))
            return true;
    }
    return false;
}

static bool is_in_area(const struct scan *scan, const struct area *area, uint64_t address, uint64_t *span)
{
    struct vp_translation page;
    bool mapped = vp_space_translate(scan->space, address, &page);
    *span = VP_MIN(page.span, area->end - address);
    return mapped && page.writable == area->writable && page.executable == area->executable;
}

static bool scan_area(struct scan *scan, const struct area *area, struct vp_discovery *out)
{
    uint64_t address = area->start, span = 0;
    while (address < area->end && scan->scanned < MAX_SCANNED && scan->space->ram->allowance > 0) {
        uint64_t size = 0;
        while (size < CHUNK && address + size < area->end && is_in_area(scan, area, address + size, &span))
            size += VP_MIN(span, CHUNK - size);
        if (size > 0 && scan_piece(scan, address, (size_t)size, out))
            return true;
        address += size > 0 ? size : span;
    }
    return false;
}

bool vp_discover(const struct vp_space *space, uint64_t hint, struct vp_discovery *out)
{
    *out = (struct vp_discovery){0};
    const struct vp_linux_cpu *cpu = vp_linux_cpu_of(vp_paging_format(space->paging)->abi);
    if (!cpu)
        return false;
    bool wide = vp_paging_word(space->paging) == 8;
    uint64_t start, end;
    cpu->image_range(space, &start, &end);
    /* Until the kernel has booted it is writable, like all else in low memory: look after its code only. */
    uint64_t early_start = wide ? start : hint / VP_PAGE * VP_PAGE;
    uint64_t early_end = wide ? end : hint >= start ? VP_MIN(hint + (32 << 20), end) : 0;
    const struct area areas[] = {
        {start, end, false, false},
        {start, end, false, true}, /* without a no-execute bit */
        {early_start, early_end, true, true},
        {early_start, early_end, true, false},
    };
    struct scan scan = {.space = space};
    bool found = false;
    for (size_t i = 0; i < VP_COUNT(areas) && !found; i++)
        found = scan_area(&scan, &areas[i], out);
    vp_buffer_free(&scan.run);
    return found;
}
