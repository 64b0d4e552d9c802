/* The members of an address space and of its mappings. */
#include <elf.h>

#include "guest/linux/cpu.h"
#include "guest/linux/derive/steps.h"

enum { MM_BYTES = 2048, VMA_BYTES = 192, MAPLE_NODE_BYTES = 256, FEWEST_MAPPINGS = 3 };
enum { MAY_SHIFT = 4, RIGHTS = 7, READ = 1, GROWS_DOWN = 0x100 };

struct mappings {
    size_t count;
    struct vp_vma at[VP_SAMPLE_MAPPINGS];
};

/* Fails unless it has reached the stack, and so all kinds of mapping. */
static bool list_mappings(const struct vp_derivation *d, struct mappings *out)
{
    struct vp_vma vma = {0};
    for (out->count = 0; out->count < VP_SAMPLE_MAPPINGS && vp_vma_next(d->kernel, d->mm, &vma);
         out->count++) {
        if (vma.start % VP_PAGE || vma.end % VP_PAGE)
            return false;
        out->at[out->count] = vma;
    }
    return out->count >= FEWEST_MAPPINGS && out->count < VP_SAMPLE_MAPPINGS;
}

/* A node's first word is its parent, and the root's is the tree itself with the lowest bit set. */
static bool is_maple_root(const struct vp_derivation *d, int at)
{
    uint64_t root = vp_word_at(d, d->mm, at), tree = vp_word_at(d, root & -(uint64_t)MAPLE_NODE_BYTES, 0) - 1;
    return (root & 3) == 2 && tree >= d->mm && d->mm + (uint64_t)at - tree < 128;
}

/* After the parent, a node is filled with pivots and one more slot than pivots; one kind also has a gap for
 * each slot, and a word at the end. See include/linux/maple_tree.h. */
static bool settle_maple_tree(struct vp_derivation *d, int root)
{
    int word = d->word, words = MAPLE_NODE_BYTES / word, plain = words / 2, with_gaps = (words - 1) / 3;
    return vp_settle_word(d, VP_F_MM_MAPLE, root) &&
           vp_settle(d, VP_F_MAPLE_PIVOTS, word, (plain - 1) * word) &&
           vp_settle(d, VP_F_MAPLE_SLOTS, plain * word, plain * word) &&
           vp_settle(d, VP_F_MAPLE_GAP_PIVOTS, word, (with_gaps - 1) * word) &&
           vp_settle(d, VP_F_MAPLE_GAP_SLOTS, with_gaps * word, with_gaps * word);
}

/* The root of a red-black tree has no parent, and is black. */
static bool settle_red_black_tree(struct vp_derivation *d, struct mappings *all)
{
    int word = d->word;
    int root = VP_FIRST(at, 0, MM_BYTES, word, vp_word_at(d, vp_word_at(d, d->mm, at), 0) == 1);
    uint64_t node = root < 0 ? 0 : vp_word_at(d, d->mm, root);
    int from_node = vp_offset_of(d, node, VMA_BYTES, d->mm);
    return from_node >= 0 && vp_settle_word(d, VP_F_MM_TREE, root) &&
           vp_settle(d, VP_F_TREE_NODE, 0, 3 * word) && vp_settle_word(d, VP_F_TREE_RIGHT, word) &&
           vp_settle_word(d, VP_F_TREE_LEFT, 2 * word) &&
           VP_FIRST(at, 2 * word, VMA_BYTES, word,
                    vp_settle(d, VP_F_VMA_TREE_NODE, at, 3 * word) &&
                        vp_settle_word(d, VP_F_VMA_MM, at + from_node) && list_mappings(d, all)) >= 0;
}

/* A mapping has no right that it may not have, and a process has both code and a stack. */
static bool holds_flags(const struct vp_derivation *d, const struct mappings *all, int at)
{
    bool has_code = false, has_stack = false;
    for (size_t i = 0; i < all->count; i++) {
        uint64_t flags = vp_word_at(d, all->at[i].address, at), allowed = flags >> MAY_SHIFT & RIGHTS;
        uint64_t stack = GROWS_DOWN | READ | VP_VMA_WRITE;
        if (!allowed || (flags & RIGHTS & ~allowed))
            return false;
        has_code |= (flags & RIGHTS) == (READ | VP_VMA_EXECUTE);
        has_stack |= (flags & stack) == stack;
    }
    return has_code && has_stack;
}

/* The first page and then the file. A program's first mapping is its file from the start, and the next one
 * is the same file from about where the first ends. A stack has no file. */
static bool holds_files(const struct vp_derivation *d, const struct mappings *all, int at)
{
    enum { LARGEST_ALIGNMENT = 64 << 10 };
    uint64_t size = vp_page_size(d->kernel);
    bool continues = false;
    for (size_t i = 0; i < all->count; i++) {
        const struct vp_vma *vma = &all->at[i], *before = i ? vma - 1 : NULL;
        uint64_t file = vp_word_at(d, vma->address, at), page = vp_word_at(d, vma->address, at - d->word);
        if (file && ((vma->flags & GROWS_DOWN) || !vp_is_kernel_pointer(d, file)))
            return false;
        continues |= before && file && file == vp_word_at(d, before->address, at) && page > 0 &&
                     !vp_word_at(d, before->address, at - d->word) &&
                     page * size - (before->end - before->start) + size <= size + LARGEST_ALIGNMENT;
    }
    return continues;
}

bool vp_derive_mappings(struct vp_derivation *d)
{
    VP_FREED struct mappings *all = vp_new(struct mappings);
    int word = d->word, maple = VP_FIRST(at, 0, MM_BYTES, word, is_maple_root(d, at));
    vp_settle_word(d, VP_F_VMA_START, 0);
    vp_settle_word(d, VP_F_VMA_END, word);
    bool listed = settle_maple_tree(d, maple)
                      ? VP_FIRST(at, 2 * word, VMA_BYTES, word,
                                 vp_settle_word(d, VP_F_VMA_MM, at) && list_mappings(d, all)) >= 0
                      : settle_red_black_tree(d, all);
    if (!listed ||
        !vp_settle_word(d, VP_F_VMA_FLAGS, VP_FIRST(at, 0, VMA_BYTES, word, holds_flags(d, all, at))) ||
        !list_mappings(d, all))
        return false;
    int file = VP_FIRST(at, vp_settled(d, VP_F_VMA_FLAGS), VMA_BYTES, word, holds_files(d, all, at));
    return vp_settle_word(d, VP_F_VMA_FILE, file) && vp_settle_word(d, VP_F_VMA_FIRST_PAGE, file - word);
}

/* The stack's start, and then the start and end of the arguments and of the environment, which lie above. */
static bool holds_stack_bounds(const struct vp_derivation *d, int at)
{
    uint64_t bound[5];
    for (int i = 0; i < 5; i++)
        bound[i] = vp_word_at(d, d->mm, at + i * d->word);
    struct vp_vma stack;
    return bound[0] < bound[1] && bound[1] < bound[2] && bound[2] == bound[3] && bound[3] <= bound[4] &&
           vp_vma_find(d->kernel, d->mm, bound[0], &stack) == VP_VMA_FOUND && (stack.flags & GROWS_DOWN) &&
           bound[4] <= stack.end;
}

bool vp_derive_main_stack(struct vp_derivation *d)
{
    int stack = VP_FIRST(at, 0, MM_BYTES / 2, d->word, holds_stack_bounds(d, at));
    return vp_settle_word(d, VP_F_MM_STACK, stack) && vp_settle_word(d, VP_F_MM_ARGUMENTS, stack + d->word) &&
           vp_settle_word(d, VP_F_MM_ENVIRONMENT_END, stack + 4 * d->word);
}

/* The first member that mmput touches is the count that it lowers and that get_task_mm raises. */
bool vp_derive_mm_users(struct vp_derivation *d)
{
    int users = -1;
    const vp_mentions *code = vp_mentions_in(d, "mmput");
    VP_EACH (mention, code) {
        if (mention->kind == VP_MENTION_MEMBER && mention->value < MM_BYTES) {
            users = (int)mention->value;
            break;
        }
    }
    return vp_mentions_offset(vp_mentions_in(d, "get_task_mm"), users) &&
           vp_settle(d, VP_F_MM_USERS, users, 4) && vp_number_at(d, d->mm, users, 4) - 1 < UINT16_MAX;
}

enum { ELF_MAGIC = ELFMAG0 | ELFMAG1 << 8 | ELFMAG2 << 16 | ELFMAG3 << 24 };

/* Where it is mapped, and then its description, which starts with the ELF file and its size. */
static bool holds_vdso(const struct vp_derivation *d, int at)
{
    uint64_t start = vp_word_at(d, d->mm, at), image = vp_word_at(d, d->mm, at + d->word);
    struct vp_vma vma;
    return start && start % VP_PAGE == 0 && vp_number_at(d, vp_word_at(d, image, 0), 0, 4) == ELF_MAGIC &&
           vp_vma_find(d->kernel, d->mm, start, &vma) == VP_VMA_FOUND && vma.start == start && !vma.file &&
           vma.end - start == vp_word_at(d, image, d->word);
}

/* Where all programs have the same, there is no description. Its pages lie in the kernel's image. */
static bool take_only_vdso(struct vp_derivation *d, int at)
{
    struct vp_space space = vp_process_space(d);
    struct vp_translation page;
    struct vp_vma vma;
    uint64_t start = vp_word_at(d, d->mm, at);
    if (start % VP_PAGE != 0 || !vp_space_translate(&space, start, &page) || !page.executable ||
        vp_vma_find(d->kernel, d->mm, start, &vma) != VP_VMA_FOUND || vma.start != start || vma.file)
        return false;
    d->kernel->at.vdso = vp_image_address(d->kernel, page.physical);
    d->kernel->at.vdso_end = d->kernel->at.vdso + (vma.end - start);
    return vp_number_at(d, d->kernel->at.vdso, 0, 4) == ELF_MAGIC;
}

static bool is_in_auxiliary_vector(const struct vp_derivation *d, int at)
{
    return vp_word_at(d, d->mm, at - d->word) == AT_SYSINFO_EHDR;
}

bool vp_derive_vdso(struct vp_derivation *d)
{
    if (d->described)
        return !d->kernel->cpu->has_one_vdso || d->kernel->at.vdso ||
               take_only_vdso(d, vp_settled(d, VP_F_MM_VDSO));
    if (d->kernel->cpu->has_one_vdso)
        return vp_settle_word(
            d, VP_F_MM_VDSO,
            VP_FIRST(at, 0, MM_BYTES, d->word, !is_in_auxiliary_vector(d, at) && take_only_vdso(d, at)));
    int vdso = VP_FIRST(at, 0, MM_BYTES, d->word, holds_vdso(d, at));
    return vp_settle_word(d, VP_F_MM_VDSO, vdso) && vp_settle_word(d, VP_F_MM_VDSO_IMAGE, vdso + d->word) &&
           vp_settle_word(d, VP_F_VDSO_DATA, 0) && vp_settle_word(d, VP_F_VDSO_SIZE, d->word);
}
