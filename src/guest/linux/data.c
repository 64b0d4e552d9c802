#include "guest/linux/data.h"

#include "guest/linux/files.h"
#include "guest/linux/vma.h"

static bool read_untouched(const struct vp_kernel *kernel, uint64_t mm, const struct vp_space *space,
                           uint64_t address, void *out, size_t count)
{
    struct vp_translation page;
    struct vp_vma vma;
    if (vp_space_translate(space, address, &page) || !page.vacant ||
        vp_vma_find(kernel, mm, address, &vma) != VP_VMA_FOUND || !(vma.flags & VP_VMA_READ))
        return false;
    memset(out, 0, count);
    return !vma.file || vp_file_read_cached(kernel, vp_peek(kernel, vma.file, VP_F_FILE_CACHE),
                                            address - vma.start + vma.offset, out, count);
}

bool vp_read_process_data(const struct vp_kernel *kernel, uint64_t mm, const struct vp_space *space,
                          uint64_t address, void *out, size_t count)
{
    for (size_t done = 0, part; done < count; done += part) {
        part = (size_t)VP_MIN((uint64_t)(count - done), VP_PAGE - (address + done) % VP_PAGE);
        if (!vp_space_read(space, address + done, (char *)out + done, part) &&
            !read_untouched(kernel, mm, space, address + done, (char *)out + done, part))
            return false;
    }
    return true;
}
