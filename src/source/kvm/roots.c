#include "source/kvm/roots.h"

#include "base/clock.h"
#include "base/file.h"
#include "guest/space.h"

#define NEARBY (UINT64_C(64) << 20)
#define WIDEST_CODE (UINT64_C(1) << 30) /* or the next kernel might lie within it */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
enum { PAGES_AT_ONCE = 512, NOTES_AT_ONCE = 8, READS = 16, REST_SHARE = 20 };

static bool translate(const struct vp_kvm_roots *roots, uint64_t address, struct vp_translation *out)
{
    struct vp_ram ram;
    vp_ram_start(&ram, &roots->hv->memory, READS);
    return vp_space_translate(&(struct vp_space){&ram, roots->root, roots->paging}, address, out);
}

static bool is_code(const struct vp_kvm_roots *roots, uint64_t pc)
{
    struct vp_translation page;
    return translate(roots, pc, &page) && page.executable;
}

static bool bears_out(struct vp_kvm_roots *roots, const struct vp_kernel_note *note)
{
    struct vp_translation page;
    roots->root = note->root;
    roots->paging = note->paging;
    if (!translate(roots, note->table, &page) ||
        page.physical != vp_space_table(&(struct vp_space){NULL, note->root, note->paging}) ||
        (roots->lowest && !is_code(roots, roots->lowest)))
        roots->root = 0;
    return roots->root != 0;
}

/* Linux puts its table of memory sections at the very top of RAM, and the first part of them just below that.
 */
static bool reaches_the_top(const struct vp_kvm_roots *roots, const struct vp_kernel_note *note)
{
    struct vp_ram ram;
    uint64_t first;
    vp_ram_start(&ram, &roots->hv->memory, READS);
    return note->sections &&
           vp_space_number(&(struct vp_space){&ram, roots->root, roots->paging}, note->sections, sizeof first,
                           &first) &&
           first - note->sections + NEARBY < 2 * NEARBY && first % 64 == 0;
}

static void list_layouts(const struct vp_kvm_roots *roots, vp_kvm_layouts *out)
{
    const vp_kvm_mappings *mappings = &roots->mappings;
    for (size_t i = mappings->count; i-- > 0;) {
        /* A small neighbour, on either side, may show as a part of it. */
        uint64_t size = mappings->at[i].size, start = mappings->at[i].host_address, odd = size % VP_MIB;
        roots->guests->add_layouts(mappings, i, (struct vp_ram_region){0, size - odd, start}, out);
        if (odd)
            roots->guests->add_layouts(mappings, i, (struct vp_ram_region){0, size - odd, start + odd}, out);
    }
}

/* Unless the top of RAM bears a layout out too, no more of it is used than is sure to be in place. */
static bool guess_layout(struct vp_kvm_roots *roots, const struct vp_kernel_note *note)
{
    struct vp_ram_map *ram = &roots->hv->ram;
    VP_FREED vp_kvm_layouts layouts = {0};
    list_layouts(roots, &layouts);
    for (int sure = 1; sure >= 0; sure--) {
        VP_EACH (layout, &layouts) {
            ram->regions[0] = layout->low;
            ram->regions[1] = layout->high;
            ram->count = layout->high.size ? 2 : 1;
            if (!sure && note->root - layout->low.start < layout->low.size) {
                ram->regions[0].size = roots->guests->sure_low_ram(layout, note->root);
                ram->count = 1;
            }
            if (bears_out(roots, note) && (!sure || reaches_the_top(roots, note)))
                return true;
        }
    }
    roots->root = 0;
    return false;
}

/* True if it is a note, whether or not it is borne out. */
static bool try_page(struct vp_kvm_roots *roots, uint64_t host_address)
{
    char text[VP_PAGE + 1];
    struct vp_kernel_note note;
    text[VP_PAGE] = 0;
    if (!vp_read_at(roots->hv->memory_fd, host_address, text, strlen(VP_KERNEL_NOTE_HEADING)) ||
        memcmp(text, VP_KERNEL_NOTE_HEADING, strlen(VP_KERNEL_NOTE_HEADING)) != 0 ||
        !vp_read_at(roots->hv->memory_fd, host_address, text, VP_PAGE) ||
        !roots->guests->parse_note(text, &note))
        return false;
    (roots->guesses_layout ? guess_layout : bears_out)(roots, &note);
    return true;
}

/* The next pages to search, by the VMM's addresses. High RAM comes first: the note is at its start. */
static struct vp_ram_region next_pages(const struct vp_kvm_roots *roots)
{
    const struct vp_ram_map *ram = &roots->hv->ram;
    uint64_t skipped = roots->searched;
    for (size_t i = roots->guesses_layout ? roots->mappings.count : ram->count; i-- > 0;) {
        const struct vp_ram_region *region =
            roots->guesses_layout ? &roots->mappings.at[i] : &ram->regions[i];
        if (skipped < region->size)
            return (struct vp_ram_region){0,
                                          VP_MIN(region->size - skipped, PAGES_AT_ONCE * (uint64_t)VP_PAGE),
                                          region->host_address + skipped};
        skipped -= region->size;
    }
    return (struct vp_ram_region){0};
}

void vp_kvm_roots_search(struct vp_kvm_roots *roots, uint64_t time)
{
    uint64_t began = vp_now();
    if (roots->root || began < roots->rest_until)
        return;
    struct vp_ram_region pages;
    while ((pages = next_pages(roots)).size > 0 && !roots->root && vp_now() - began < time) {
        uint64_t entries[PAGES_AT_ONCE] = {0};
        size_t count = (size_t)(pages.size / VP_PAGE), per_entry = (size_t)getpagesize() / VP_PAGE;
        vp_read_at(roots->pagemap, pages.host_address / VP_PAGE / per_entry * 8, entries,
                   count / per_entry * 8);
        for (size_t i = 0, notes = 0; i < count && notes < NOTES_AT_ONCE && !roots->root; i++)
            if (entries[i / per_entry] & PAGE_IS_PRESENT)
                notes += try_page(roots, pages.host_address + i * VP_PAGE);
        roots->searched += pages.size;
    }
    roots->pass_time += vp_now() - began;
    if (roots->root || pages.size == 0) {
        roots->rest_until = vp_now() + VP_MAX(VP_SECOND, roots->pass_time * REST_SHARE);
        roots->searched = roots->pass_time = 0;
    }
    if (roots->root && roots->guesses_layout)
        roots->hv->listener.changed(roots->hv->listener.context);
}

/* A kernel that has been booted over lingers in memory, but its code was elsewhere. */
bool vp_kvm_roots_check(struct vp_kvm_roots *roots, uint64_t pc)
{
    if (!roots->guests->may_be_kernel_code(pc) || (pc >= roots->lowest && pc <= roots->highest))
        return true;
    bool refuted = roots->root && !is_code(roots, pc);
    if (refuted)
        roots->root = 0;
    if (roots->root && roots->lowest && VP_MAX(roots->highest, pc) - VP_MIN(roots->lowest, pc) > WIDEST_CODE)
        return true;
    roots->lowest = roots->root && roots->lowest ? VP_MIN(roots->lowest, pc) : pc;
    roots->highest = roots->root ? VP_MAX(roots->highest, pc) : pc;
    return !refuted;
}
