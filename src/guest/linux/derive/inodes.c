/* The members of an inode. Their order suggests them, and generic_fillattr, which answers stat, reads each.
 */
#include "base/clock.h"
#include "guest/linux/derive/steps.h"

enum { FILE_BYTES = 256, INODE_BYTES = 1024 };

/* On overlayfs that is the inode of a layer, which the dentry's need not be. */
static uint64_t inode_of(const struct vp_derivation *d, uint64_t file)
{
    return vp_peek(d->kernel, vp_peek(d->kernel, file, VP_F_FILE_CACHE), VP_F_CACHE_INODE);
}

/* With a `width` of 0, any will do. */
static bool loads(const vp_mentions *code, int offset, unsigned width)
{
    VP_EACH (mention, code)
        if (mention->kind == VP_MENTION_MEMBER && mention->access == VP_ACCESS_LOAD &&
            mention->value == (uint64_t)offset && (!width || mention->width == width))
            return true;
    return false;
}

/* The page cache lies within the inode, and starts with a pointer back to it. */
static bool holds_cache(const struct vp_derivation *d, uint64_t inode, int at)
{
    uint64_t cache = vp_word_at(d, inode, at);
    return cache - inode < INODE_BYTES && vp_word_at(d, cache, 0) == inode;
}

/* Before the number there may be a pointer for security modules. */
static bool holds_number(const struct vp_derivation *d, uint64_t inode, uint64_t folder, int at)
{
    uint64_t number = vp_word_at(d, inode, at), other = vp_word_at(d, folder, at);
    return number && other && number != other && !vp_is_kernel_pointer(d, number);
}

/* It follows a count of links and a device number, and the file has room for what is mapped of it. */
static bool holds_size(const struct vp_derivation *d, uint64_t inode, const struct vp_vma *code, int at)
{
    uint64_t size = vp_number_at(d, inode, at, 8);
    return vp_number_at(d, inode, at - 8, 4) - 1 < UINT16_MAX && vp_number_at(d, inode, at - 4, 4) == 0 &&
           size + vp_page_size(d->kernel) > code->offset + (code->end - code->start) && size >> 36 == 0;
}

static bool is_cache(const struct vp_derivation *d, uint64_t cache)
{
    uint64_t inode = vp_word_at(d, cache, 0);
    return inode && cache - inode < INODE_BYTES && vp_peek(d->kernel, inode, VP_F_INODE_CACHE) == cache;
}

bool vp_derive_inodes(struct vp_derivation *d)
{
    const struct vp_kernel *kernel = d->kernel;
    struct vp_vma code;
    int word = d->word;
    if (!vp_process_code(d, &code) ||
        !vp_settle_word(d, VP_F_DENTRY_INODE, vp_settled(d, VP_F_DENTRY_NAME) + word))
        return false;
    uint64_t dentry = vp_word_at(d, code.file, vp_settled(d, VP_F_FILE_PATH) + word);
    uint64_t named = vp_peek(kernel, dentry, VP_F_DENTRY_INODE);
    uint64_t folder = vp_peek(kernel, vp_peek(kernel, dentry, VP_F_DENTRY_PARENT), VP_F_DENTRY_INODE);
    int super = vp_offset_of(d, named, INODE_BYTES, vp_peek(kernel, dentry, VP_F_DENTRY_SUPER));
    int cache = VP_FIRST(at, 0, INODE_BYTES, word, holds_cache(d, named, at) && holds_cache(d, folder, at));
    if (!vp_settle_word(d, VP_F_INODE_SUPER, super) || !vp_settle_word(d, VP_F_INODE_CACHE, cache) ||
        !vp_settle_word(d, VP_F_CACHE_INODE, 0) ||
        !vp_settle_word(d, VP_F_FILE_CACHE,
                        VP_FIRST(at, 0, FILE_BYTES, word, is_cache(d, vp_word_at(d, code.file, at)))))
        return false;
    uint64_t inode = inode_of(d, code.file);
    const vp_mentions *stat = vp_mentions_in(d, "generic_fillattr");
    int number = VP_FIRST(at, cache + word, cache + 3 * word, word,
                          loads(stat, at, 0) && holds_number(d, inode, folder, at));
    return vp_settle_word(d, VP_F_INODE_NUMBER, number) &&
           vp_settle(d, VP_F_INODE_SIZE,
                     VP_FIRST(at, number + word + 8, number + 24, 4,
                              vp_mentions_offset(stat, at) && holds_size(d, inode, &code, at)),
                     8);
}

/* The times of access, modification and change follow the size: either each with its nanoseconds, or all the
 * seconds and then all the nanoseconds. */
bool vp_derive_inode_times(struct vp_derivation *d)
{
    struct vp_vma code;
    if (!vp_process_code(d, &code))
        return false;
    uint64_t inode = inode_of(d, code.file);
    const vp_mentions *stat = vp_mentions_in(d, "generic_fillattr");
    int first = vp_settled(d, VP_F_INODE_SIZE) + 8, pair = 8 + d->word;
    bool paired = loads(stat, first + 2 * pair + 8, (unsigned)d->word) &&
                  loads(stat, first + pair + 8, (unsigned)d->word);
    bool apart = loads(stat, first + 24, 4) && loads(stat, first + 28, 4) && loads(stat, first + 32, 4);
    int seconds = paired ? first + pair : first + 8, width = paired ? d->word : 4;
    int nanoseconds = paired ? seconds + 8 : first + 28, changed = nanoseconds + (paired ? pair : 4);
    return (paired || apart) && loads(stat, seconds, 0) && vp_number_at(d, inode, seconds, 8) >> 36 == 0 &&
           vp_number_at(d, inode, nanoseconds, width) < VP_SECOND &&
           (vp_number_at(d, inode, changed, width) & ~(UINT64_C(1) << 31)) < VP_SECOND &&
           vp_settle(d, VP_F_INODE_SECONDS, seconds, 8) &&
           vp_settle(d, VP_F_INODE_NANOSECONDS, nanoseconds, width) &&
           vp_settle(d, VP_F_INODE_CHANGED, changed, width);
}

/* A file handle of tmpfs is made of the number and the generation. In a 32-bit kernel that function also
 * loads a pointer of the same width, and the generation is not found. */
bool vp_derive_inode_generation(struct vp_derivation *d)
{
    const vp_mentions *code = vp_mentions_in(d, "generic_encode_ino32_fh shmem_encode_fh");
    vp_settle(d, VP_F_INODE_GENERATION,
              vp_mentions_offset(code, vp_settled(d, VP_F_INODE_NUMBER))
                  ? VP_ONLY(at, vp_settled(d, VP_F_INODE_SIZE), INODE_BYTES, 4, loads(code, at, 4))
                  : -1,
              4);
    return true; /* the code will not change */
}
