#include "guest/linux/vma.h"

enum { MAX_MAPLE_DEPTH = 31, MAX_MAPLE_SLOTS = 64, MAX_TREE_DEPTH = 64 };
#define TOO_DEEP UINT64_MAX

/* A pointer to a node is aligned to 256 and carries the node's type; see lib/maple_tree.c. */
enum { NODE_MASK = 255, TYPE_SHIFT = 3, TYPE_MASK = 15, TYPE_LEAF = 1, TYPE_RANGE = 2, TYPE_WITH_GAPS = 3 };

static uint64_t search_maple(const struct vp_kernel *kernel, uint64_t entry, uint64_t address,
                             uint64_t *gap_end)
{
    if ((entry & 3) != 2) /* the root is no node: the tree is empty */
        return 0;
    for (unsigned depth = 0; depth < MAX_MAPLE_DEPTH; depth++) {
        uint64_t node = entry & ~(uint64_t)NODE_MASK, type = entry >> TYPE_SHIFT & TYPE_MASK;
        if (type < TYPE_LEAF || type > TYPE_WITH_GAPS)
            break;
        const struct vp_place *pivots =
            &kernel->layout.of[type == TYPE_WITH_GAPS ? VP_F_MAPLE_GAP_PIVOTS : VP_F_MAPLE_PIVOTS];
        uint64_t slots =
            node + vp_offset(kernel, type == TYPE_WITH_GAPS ? VP_F_MAPLE_GAP_SLOTS : VP_F_MAPLE_SLOTS);
        uint64_t count = VP_MIN(pivots->size / kernel->word, (unsigned)MAX_MAPLE_SLOTS), slot = 0;
        /* A pivot is the last address of its slot. Unused ones are 0, and the last slot needs none. */
        for (; slot < count; slot++) {
            uint64_t pivot = vp_peek_word(kernel, node + pivots->offset + slot * kernel->word);
            *gap_end = pivot >= address && pivot != 0 ? pivot + 1 : *gap_end;
            if (pivot >= address || (pivot == 0 && slot > 0))
                break;
        }
        entry = vp_peek_word(kernel, slots + slot * kernel->word);
        if (type == TYPE_LEAF)
            return entry;
    }
    return TOO_DEEP;
}

static uint64_t search_tree(const struct vp_kernel *kernel, uint64_t node, uint64_t address,
                            uint64_t *gap_end)
{
    for (unsigned depth = 0; depth < MAX_TREE_DEPTH; depth++) {
        if (!node)
            return 0;
        uint64_t vma = node - vp_offset(kernel, VP_F_VMA_TREE_NODE);
        bool below = address < vp_peek(kernel, vma, VP_F_VMA_START);
        *gap_end = below ? vp_peek(kernel, vma, VP_F_VMA_START) : *gap_end;
        if (!below && address < vp_peek(kernel, vma, VP_F_VMA_END))
            return vma;
        node = vp_peek(kernel, node, below ? VP_F_TREE_LEFT : VP_F_TREE_RIGHT);
    }
    return TOO_DEEP;
}

static enum vp_vma_result find_once(const struct vp_kernel *kernel, uint64_t mm, uint64_t address,
                                    struct vp_vma *out)
{
    out->end = 0;
    uint64_t vma = vp_has(kernel, VP_F_MM_MAPLE)
                       ? search_maple(kernel, vp_peek(kernel, mm, VP_F_MM_MAPLE), address, &out->end)
                       : search_tree(kernel, vp_peek(kernel, mm, VP_F_MM_TREE), address, &out->end);
    if (!vma)
        return VP_VMA_NONE;
    *out = (struct vp_vma){
        .start = vp_peek(kernel, vma, VP_F_VMA_START),
        .end = vp_peek(kernel, vma, VP_F_VMA_END),
        .flags = vp_peek(kernel, vma, VP_F_VMA_FLAGS),
        .file = vp_peek(kernel, vma, VP_F_VMA_FILE),
        .offset = vp_peek(kernel, vma, VP_F_VMA_FIRST_PAGE) * vp_page_size(kernel),
        .address = vma,
    };
    bool fits = vma != TOO_DEEP && vp_peek(kernel, vma, VP_F_VMA_MM) == mm && address >= out->start &&
                address < out->end;
    return fits ? VP_VMA_FOUND : VP_VMA_CORRUPT;
}

enum vp_vma_result vp_vma_find(const struct vp_kernel *kernel, uint64_t mm, uint64_t address,
                               struct vp_vma *out)
{
    enum vp_vma_result result = find_once(kernel, mm, address, out);
    if (result != VP_VMA_CORRUPT)
        return result;
    vp_ram_forget(kernel->space.ram); /* perhaps it was only caught half-way through a change */
    return find_once(kernel, mm, address, out);
}

bool vp_vma_next(const struct vp_kernel *kernel, uint64_t mm, struct vp_vma *vma)
{
    uint64_t address = vma->end;
    enum vp_vma_result result = vp_vma_find(kernel, mm, address, vma);
    if (result == VP_VMA_NONE && vma->end > address)
        result = vp_vma_find(kernel, mm, vma->end, vma);
    return result == VP_VMA_FOUND;
}
