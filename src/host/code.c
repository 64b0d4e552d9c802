#include "host/code.h"

#include <fcntl.h>

#include "base/cpu.h"
#include "base/cursor.h"
#include "base/file.h"
#include "stream/code_copies.h"

struct vp_host_code {
    struct vp_code_copies copies;
    struct vp_elf kernel; /* /proc/kcore, which is for root alone */
    int kernel_fd;
    bool kernel_tried;
};

struct vp_host_code *vp_host_code_new(void)
{
    struct vp_host_code *code = vp_new(struct vp_host_code);
    code->kernel_fd = -1;
    return code;
}

static uint32_t read_kernel(struct vp_host_code *code, uint64_t start, uint8_t *out, size_t size)
{
    if (!code->kernel_tried) {
        code->kernel_tried = true;
        code->kernel_fd = open("/proc/kcore", O_RDONLY | O_CLOEXEC);
        if (code->kernel_fd >= 0 && !vp_elf_open(&code->kernel, vp_bytes_of_fd(code->kernel_fd, INT64_MAX)))
            vp_fd_drop(&code->kernel_fd);
    }
    uint64_t offset;
    bool read = code->kernel_fd >= 0 && vp_elf_offset_of(&code->kernel, start, &offset) &&
                vp_read_at(code->kernel_fd, offset, out, size);
    /* Memory that has been freed since reads as zeros. */
    return read && vp_load(out, VP_MIN(size, 8u)) != 0 ? code->kernel.abi : VP_ABI_NONE;
}

void vp_host_code_attach(struct vp_host_code *code, struct vp_address_space *space,
                         const struct vp_raw_sample *raw, struct vp_sample *sample)
{
    const struct vp_frame *leaf = sample->frames;
    if (!leaf->image || leaf->image->kind == VP_IMAGE_SOURCE || leaf->mode > VP_MODE_KERNEL ||
        (leaf->image->kind == VP_IMAGE_FILE && leaf->image->build_id.length > 0 &&
         leaf->image->path[0] == '/'))
        return;
    uint8_t *room = vp_code_copies_room(&code->copies, leaf);
    if (!room)
        return;
    uint64_t start = leaf->address - leaf->symbol_offset;
    uint32_t abi = VP_ABI_NONE;
    if (leaf->mode == VP_MODE_KERNEL) {
        abi = read_kernel(code, start, room, leaf->symbol_size);
    } else if (!vp_read_function(space, leaf, room)) {
        return;
    } else if (leaf->image->kind == VP_IMAGE_FILE) {
        abi = vp_file_of(leaf->image)->abi;
    } else {
        /* Without stacks there are no registers to tell by. */
        abi = raw->user.abi ? raw->user.abi : start > UINT32_MAX ? vp_host_cpu.abi : VP_ABI_NONE;
    }
    if (abi != VP_ABI_NONE)
        vp_code_copies_filled(&code->copies, abi);
    sample->code = vp_code_copies_take(&code->copies);
}

void vp_host_code_begin_file(struct vp_host_code *code)
{
    vp_code_copies_free(&code->copies);
    code->copies = (struct vp_code_copies){0};
}

void vp_host_code_free(struct vp_host_code *code)
{
    if (!code)
        return;
    vp_code_copies_free(&code->copies);
    vp_elf_close(&code->kernel);
    vp_fd_drop(&code->kernel_fd);
    free(code);
}
