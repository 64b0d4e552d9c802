#include "guest/linux/derive/image.h"

#include <string.h>

#include "base/cursor.h"
#include "guest/linux/cpu.h"
#include "guest/linux/derive/steps.h"

enum { MAX_DATA = 96 << 20, LARGEST_IMAGE = 256 << 20, MAX_CANDIDATES = 16, FEWEST_ORC_ENTRIES = 1024 };

static size_t find_bytes(const struct vp_kernel_copy *copy, size_t from, const void *bytes, size_t count)
{
    const uint8_t *found =
        from < copy->length ? memmem(copy->bytes + from, copy->length - from, bytes, count) : NULL;
    return found ? (size_t)(found - copy->bytes) : SIZE_MAX;
}

/* The first task is its own parent, its own tracer and its own leader, and these come before its name. */
static size_t start_of_task(const struct vp_kernel_copy *copy, size_t name)
{
    size_t first = name - VP_MIN(name, (size_t)VP_TASK_BYTES);
    for (size_t at = first; at + 2 * (size_t)copy->word <= name; at += copy->word) {
        uint64_t value = vp_load(copy->bytes + at, copy->word), start = value - copy->address;
        if (start < first || start >= at || vp_load(copy->bytes + at + copy->word, copy->word) != value)
            continue;
        for (size_t later = at + 2 * (size_t)copy->word; later < name; later += copy->word)
            if (vp_load(copy->bytes + later, copy->word) == value)
                return (size_t)start;
    }
    return SIZE_MAX;
}

size_t vp_image_find_init_task(const struct vp_kernel_copy *copy)
{
    static const char names[][16] = {"swapper/0", "swapper"}; /* the second if it was built for one CPU */
    size_t task = SIZE_MAX;
    for (size_t i = 0; i < VP_COUNT(names); i++) {
        size_t at = 0;
        for (unsigned tried = 0; tried < MAX_CANDIDATES && task == SIZE_MAX; tried++) {
            if ((at = find_bytes(copy, at + 1, names[i], sizeof names[i])) == SIZE_MAX)
                break;
            task = at % copy->word ? SIZE_MAX : start_of_task(copy, at);
        }
    }
    return task;
}

size_t vp_image_find_btf(const struct vp_kernel_copy *copy, size_t from, size_t *size)
{
    static const uint8_t magic_and_version[] = {0x9f, 0xeb, 1, 0};
    enum { HEADER = 24, LARGEST_HEADER = 256 };
    for (; (from = find_bytes(copy, from, magic_and_version, sizeof magic_and_version)) != SIZE_MAX; from++) {
        struct vp_cursor header = vp_cursor_on(copy->bytes + from, copy->length - from);
        vp_cursor_u32(&header);
        uint64_t header_size = vp_cursor_u32(&header), types = vp_cursor_u32(&header);
        uint64_t types_size = vp_cursor_u32(&header), strings = vp_cursor_u32(&header);
        uint64_t total = header_size + strings + vp_cursor_u32(&header);
        *size = (size_t)total;
        if (header_size >= HEADER && header_size <= LARGEST_HEADER && types == 0 && strings >= types_size &&
            total <= header.length)
            break;
    }
    return from;
}

/* The addresses ascend from the code before the copy to the start-up code after it. */
size_t vp_image_find_orc(const struct vp_kernel_copy *copy, size_t from, uint64_t code_start, size_t *count)
{
    uint64_t last = 0;
    *count = 0;
    for (size_t at = from; at + VP_ORC_ADDRESS_BYTES <= copy->length; at += VP_ORC_ADDRESS_BYTES) {
        uint64_t address = copy->address + at + (uint64_t)vp_sign_extend(vp_load(copy->bytes + at, 4), 32);
        if (*count > 0 && address >= last && address - code_start < LARGEST_IMAGE)
            ++*count;
        else if (*count >= FEWEST_ORC_ENTRIES && *count * VP_ORC_ENTRY_BYTES <= copy->length - at)
            return at - *count * VP_ORC_ADDRESS_BYTES;
        else
            *count = address >= code_start && address < copy->address;
        last = address;
    }
    return SIZE_MAX;
}

/* A vDSO's notes are in the first page of its ELF file, or in the second. */
static bool is_in_program(const struct vp_kernel_copy *copy, size_t at)
{
    size_t page = at - VP_MIN(at, (size_t)((copy->address + at) % VP_PAGE));
    return memcmp(copy->bytes + page, ELFMAG, SELFMAG) == 0 ||
           (page >= VP_PAGE && memcmp(copy->bytes + page - VP_PAGE, ELFMAG, SELFMAG) == 0);
}

size_t vp_image_find_build_id(const struct vp_kernel_copy *copy, struct vp_build_id *out)
{
    enum { SHA1_BYTES = VP_BUILD_ID_NOTE_BYTES - 16 };
    static const uint8_t header[] = {4, 0, 0, 0,   SHA1_BYTES, 0,   0, 0, NT_GNU_BUILD_ID,
                                     0, 0, 0, 'G', 'N',        'U', 0};
    size_t note = 0, notes = 0;
    for (size_t at = 0; (at = find_bytes(copy, at, header, sizeof header)) != SIZE_MAX; at++) {
        if (copy->length - at >= VP_BUILD_ID_NOTE_BYTES && !is_in_program(copy, at)) {
            note = at;
            notes++;
        }
    }
    return notes == 1 && vp_elf_notes_build_id(copy->bytes + note, VP_BUILD_ID_NOTE_BYTES, out) ? note
                                                                                                : SIZE_MAX;
}

size_t vp_image_find_layout(const struct vp_kernel_copy *copy, struct vp_layout *out, size_t *size)
{
    size_t at = 0;
    for (unsigned i = 0; i < MAX_CANDIDATES && (at = vp_image_find_btf(copy, at, size)) != SIZE_MAX;
         i++, at++) {
        /* A built-in BPF program has BTF of its own, with few of the kernel's members. */
        struct vp_layout layout;
        if (vp_layout_from_btf(&layout, copy->bytes + at, *size, copy->word) &&
            layout.of[VP_F_TASK_TID].present && layout.of[VP_F_MOUNT_PARENT].present) {
            *out = layout;
            return at;
        }
    }
    return SIZE_MAX;
}

static void derive_btf(struct vp_kernel *kernel, const struct vp_kernel_copy *copy)
{
    size_t size, at = vp_image_find_layout(copy, &kernel->layout, &size);
    if (at != SIZE_MAX) {
        kernel->at.btf = copy->address + at;
        kernel->at.btf_end = kernel->at.btf + size;
    }
}

/* Other tables list places in the code too, but no entries of ORC follow them. */
static void derive_orc(struct vp_derivation *d, const struct vp_kernel_copy *copy)
{
    struct vp_kernel_addresses *at = &d->kernel->at;
    uint64_t start = vp_ksyms_address(d->symbols, "_stext") & -(uint64_t)VP_LARGE_PAGE;
    size_t table = 0, count;
    while ((table = vp_image_find_orc(copy, table, start, &count)) != SIZE_MAX) {
        size_t entries = table + count * VP_ORC_ADDRESS_BYTES;
        if (d->kernel->cpu->orc_encoding(copy->bytes + entries, count)) {
            at->orc_addresses = copy->address + table;
            at->orc_entries = at->orc_addresses_end = copy->address + entries;
            return;
        }
        table = entries;
    }
}

/* The longest run of read-only pages, or all if the kernel has not protected any yet. Once it has, the gaps
 * around that run are free memory, where any file or module may come to lie. */
static struct vp_kernel_copy read_only_part(const struct vp_kernel *kernel, const struct vp_kernel_copy *copy)
{
    struct vp_kernel_copy longest = {.word = copy->word};
    for (size_t start = 0, end = 0; end < copy->length;) {
        struct vp_translation page;
        bool read_only = vp_space_translate(&kernel->space, copy->address + end, &page) && !page.writable;
        end += (size_t)VP_MIN(page.span, copy->length - end);
        start = read_only ? start : end;
        if (end - start > longest.length)
            longest =
                (struct vp_kernel_copy){copy->bytes + start, end - start, copy->address + start, copy->word};
    }
    return longest.length ? longest : *copy;
}

/* Some kernels have their variables after the start-up code, which leaves a hole once it has been freed. */
static uint64_t find_late_init_task(const struct vp_derivation *d)
{
    const struct vp_space *space = &d->kernel->space;
    struct vp_translation page;
    uint64_t first = vp_ksyms_address(d->symbols, "_einittext") / VP_PAGE * VP_PAGE, start = first, end;
    while (start - first < MAX_DATA && !(vp_space_translate(space, start, &page) && page.writable))
        start += page.span;
    for (end = start; end - start < MAX_DATA && vp_space_translate(space, end, &page);)
        end += page.span;
    size_t length = first ? (size_t)VP_MIN(end - start, (uint64_t)MAX_DATA) : 0;
    VP_FREED uint8_t *bytes = vp_kernel_copy(d->kernel, start, length, MAX_DATA);
    size_t task =
        bytes ? vp_image_find_init_task(&(struct vp_kernel_copy){bytes, length, start, d->kernel->word})
              : SIZE_MAX;
    return task == SIZE_MAX ? 0 : start + task;
}

/* The data lies between the code and the start-up code. The gaps between its sections may be unmapped. */
void vp_derive_from_image(struct vp_derivation *d)
{
    struct vp_kernel *kernel = d->kernel;
    uint64_t start = (vp_ksyms_address(d->symbols, "_etext") + VP_PAGE - 1) / VP_PAGE * VP_PAGE;
    uint64_t end = vp_ksyms_address(d->symbols, "_sinittext");
    if (!start || end <= start)
        return;
    size_t length = (size_t)VP_MIN(end - start, (uint64_t)MAX_DATA);
    VP_FREED uint8_t *bytes = vp_alloc(length, 1);
    for (size_t done = 0; done < length; done += VP_PAGE)
        done += vp_space_copy(&kernel->space, start + done, bytes + done, length - done);

    struct vp_kernel_copy copy = {bytes, length, start, kernel->word},
                          constants = read_only_part(kernel, &copy);
    size_t task = vp_image_find_init_task(&copy);
    d->init_task = task == SIZE_MAX ? find_late_init_task(d) : start + task;
    if (!vp_has(kernel, VP_F_TASK_TID))
        derive_btf(kernel, &constants);
    if (!kernel->at.orc_addresses && kernel->word == 8 && kernel->cpu->orc_encoding)
        derive_orc(d, &copy);
    if (kernel->build_id.length == 0)
        vp_image_find_build_id(&constants, &kernel->build_id);
}
