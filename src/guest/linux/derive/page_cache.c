/* The way from a file to its cached pages. It is right if it gives the bytes that a process has mapped. */
#include <string.h>

#include "guest/linux/derive/steps.h"
#include "guest/linux/files.h"

enum {
    CACHE_BYTES = 256,
    NODE_TAG = 2,
    MAX_DEPTH = 16,
    MANY_SLOTS = 64,
    FEW_SLOTS = 16, /* in a kernel that was built to be small */
    LARGEST_PAGE_STRUCT = 128,
    MAX_ARRAY_GIB = 256,
    COMPARED_PAGES = 24,
    COMPARED_BYTES = 64,
    MAX_PAGES = 4096,
};

/* Pages of the mapping that are in the process's page tables. */
struct evidence {
    uint64_t cache;
    size_t count;
    uint64_t offsets[COMPARED_PAGES];
    uint8_t bytes[COMPARED_PAGES][COMPARED_BYTES];
};

/* One of them must be in a slot that only the larger kind of node has. */
static bool collect(const struct vp_derivation *d, const struct vp_vma *code, struct evidence *out)
{
    struct vp_space space = vp_process_space(d);
    uint64_t size = vp_page_size(d->kernel),
             pages = VP_MIN((code->end - code->start) / size, (uint64_t)MAX_PAGES);
    bool tells_slots = d->described;
    *out = (struct evidence){.cache = vp_peek(d->kernel, code->file, VP_F_FILE_CACHE)};
    for (uint64_t i = 0; i < pages && out->count < COMPARED_PAGES; i++) {
        uint64_t offset = code->offset + i * size;
        bool tells = offset / size % MANY_SLOTS >= FEW_SLOTS;
        if ((tells || tells_slots || out->count < COMPARED_PAGES / 2) &&
            vp_space_read(&space, code->start + i * size, out->bytes[out->count], COMPARED_BYTES)) {
            out->offsets[out->count++] = offset;
            tells_slots |= tells;
        }
    }
    return tells_slots && out->count >= 2;
}

static bool agrees(const struct vp_derivation *d, const struct evidence *evidence)
{
    uint8_t bytes[COMPARED_BYTES];
    for (size_t i = 0; i < evidence->count; i++)
        if (!vp_file_read_cached(d->kernel, evidence->cache, evidence->offsets[i], bytes, sizeof bytes) ||
            memcmp(bytes, evidence->bytes[i], sizeof bytes) != 0)
            return false;
    return true;
}

/* The file's first page, which holds its ELF header; or 0. */
static uint64_t first_page(const struct vp_derivation *d, uint64_t cache)
{
    uint64_t entry = vp_peek(d->kernel, cache, VP_F_CACHE_XARRAY);
    for (unsigned depth = 0; depth < MAX_DEPTH && (entry & 3) == NODE_TAG; depth++)
        entry = vp_word_at(d, entry - NODE_TAG, vp_settled(d, VP_F_INDEX_SLOTS));
    return entry & 3 ? 0 : entry;
}

/* The array of pages starts at a multiple of 1 GiB, unless a variable or the CPU's own step says where. */
static bool find_array(struct vp_derivation *d, const struct evidence *evidence)
{
    if (agrees(d, evidence))
        return true;
    if (d->kernel->at.page_array)
        return false;
    uint64_t known = d->kernel->fixed_page_array;
    uint64_t gib = first_page(d, evidence->cache) >> 30;
    for (uint64_t before = 0; gib && before < MAX_ARRAY_GIB; before++) {
        d->kernel->fixed_page_array = (gib - before) << 30;
        if (agrees(d, evidence))
            return true;
    }
    d->kernel->fixed_page_array = known;
    return false;
}

/* Tasks are allocated in the kernel's map of all RAM. */
static bool find_direct_map(struct vp_derivation *d)
{
    struct vp_translation first, second;
    if (d->kernel->at.direct_map || d->word == 4)
        return true;
    if (!vp_space_translate(&d->kernel->space, d->tasks[VP_INIT_TASK], &first) ||
        !vp_space_translate(&d->kernel->space, d->tasks[VP_KTHREADD], &second))
        return false;
    d->kernel->fixed_direct_map = d->tasks[VP_INIT_TASK] - first.physical;
    return d->kernel->fixed_direct_map == d->tasks[VP_KTHREADD] - second.physical;
}

/* A node starts with four small numbers, the first of which is its shift. Its parent, its tree, a link and
 * its slots follow. */
static bool is_tree_root(const struct vp_derivation *d, uint64_t cache, int at)
{
    uint64_t node = vp_word_at(d, cache, at) - NODE_TAG, tree = vp_word_at(d, node, 2 * d->word);
    return node % 4 == 0 && !vp_word_at(d, node, d->word) && tree >= cache && tree < cache + (uint64_t)at;
}

/* That function fills a page with zeros, and sets this flag alone. */
static bool settle_up_to_date(struct vp_derivation *d)
{
    uint8_t bits = 0;
    const vp_mentions *code = vp_mentions_in(d, "simple_read_folio simple_readpage");
    VP_EACH (mention, code)
        if (mention->kind == VP_MENTION_MEMBER && mention->value == 0 && mention->access == VP_ACCESS_OR)
            bits |= (uint8_t)mention->constant;
    if (__builtin_popcount(bits) != 1)
        return false;
    d->kernel->layout.of[VP_F_PAGE_UP_TO_DATE] =
        (struct vp_place){.bits = (uint32_t)__builtin_ctz(bits), .present = true};
    return true;
}

static bool try_sizes(struct vp_derivation *d, const struct evidence *evidence, int slots)
{
    vp_settle(d, VP_F_INDEX_SLOTS, vp_settled(d, VP_F_INDEX_SLOTS), slots * d->word);
    if (vp_has(d->kernel, VP_F_PAGE)) /* VMCOREINFO has told */
        return find_array(d, evidence);
    for (int size = 7 * d->word; size < LARGEST_PAGE_STRUCT; size += d->word)
        if (vp_settle(d, VP_F_PAGE, 0, size) && find_array(d, evidence))
            return true;
    d->kernel->layout.of[VP_F_PAGE] = (struct vp_place){0};
    return false;
}

bool vp_derive_page_cache(struct vp_derivation *d)
{
    struct vp_vma code;
    struct evidence evidence;
    int word = d->word;
    if (!find_direct_map(d) || !vp_process_code(d, &code) || !collect(d, &code, &evidence))
        return false;
    if (d->described)
        return find_array(d, &evidence);
    uint64_t cache = evidence.cache;
    if (!vp_settle_word(d, VP_F_CACHE_XARRAY,
                        VP_FIRST(at, 0, CACHE_BYTES, word, is_tree_root(d, cache, at))) ||
        !vp_settle(d, VP_F_INDEX_SHIFT, 0, 1) || !vp_settle(d, VP_F_INDEX_SLOTS, 5 * word, 0))
        return false;
    int owner = vp_offset_of(d, first_page(d, cache), LARGEST_PAGE_STRUCT / 2, cache);
    return vp_settle_word(d, VP_F_PAGE_CACHE, owner) && vp_settle_word(d, VP_F_PAGE_INDEX, owner + word) &&
           vp_settle_word(d, VP_F_PAGE_FLAGS, 0) && settle_up_to_date(d) &&
           (try_sizes(d, &evidence, MANY_SLOTS) || try_sizes(d, &evidence, FEW_SLOTS));
}

bool vp_derive_page_count(struct vp_derivation *d)
{
    struct vp_vma code;
    if (!vp_process_code(d, &code))
        return false;
    uint64_t cache = vp_peek(d->kernel, code.file, VP_F_FILE_CACHE), count = 0;
    uint64_t size = vp_file_identify(d->kernel, cache).size;
    if (size > (uint64_t)8 * MAX_PAGES * VP_PAGE)
        return false;
    uint8_t byte;
    for (uint64_t offset = 0; offset < size; offset += vp_page_size(d->kernel))
        count += vp_file_read_cached(d->kernel, cache, offset, &byte, 1);
    return count > FEW_SLOTS &&
           vp_settle_word(d, VP_F_CACHE_PAGES, vp_offset_of(d, cache, CACHE_BYTES, count));
}
