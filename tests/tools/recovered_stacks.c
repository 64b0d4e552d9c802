/* recovered_stacks COUNT PROGRAM [ARG]...: interrupts a running program until its unwind tables have given
 * COUNT whole stacks. Each is unwound again, from copies of its files that have no tables. Prints "STACKS
 * WHOLE WRONG": how many of those then reach the root, and how many have a frame that is not the tables'. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/traced.h"

static struct vp_map copies;  /* from a file's serial */
static struct vp_map regions; /* from a start */

static void erase(uint8_t *bytes, size_t size, const void *what, size_t length)
{
    for (uint8_t *at = bytes; (at = memmem(at, size - (size_t)(at - bytes), what, length));)
        at[1] ^= 1;
}

/* The tables are found by their section's name, and by their segment's type. */
static struct vp_file *without_tables(struct vp_file *file)
{
    struct vp_file *copy = vp_map_get_pointer(&copies, file->image.serial);
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    VP_CLOSED int fd = copy ? -1 : open(file->image.path, O_RDONLY | O_CLOEXEC);
    if (!vp_elf_open_fd(&elf, fd))
        return copy ? copy : file; /* the vDSO */
    size_t size = (size_t)elf.bytes.size;
    uint8_t *bytes = vp_bytes_copy(&elf.bytes, 0, size, SIZE_MAX - 1);
    erase(bytes, size, ".eh_frame", strlen(".eh_frame"));
    erase(bytes, size, ".debug_frame", strlen(".debug_frame"));
    erase(bytes, VP_MIN(size, VP_KIB), &(uint32_t){PT_GNU_EH_FRAME}, sizeof(uint32_t));
    vp_file_from_object(copy = vp_new(struct vp_file),
                        vp_object_from_bytes(file->image.path, vp_bytes_of_memory(bytes, size), NULL), true);
    vp_map_put_pointer(&copies, file->image.serial, copy);
    return copy;
}

static struct vp_region *region_without_tables(struct vp_address_space *space, uint64_t address)
{
    const struct vp_region *real = own_region_at(space, address);
    struct vp_region *region = real ? vp_map_get_pointer(&regions, real->start) : NULL;
    if (real && !region)
        vp_map_put_pointer(&regions, real->start, region = vp_new(struct vp_region));
    if (real) {
        *region = *real;
        region->file = real->file ? without_tables(real->file) : NULL;
    }
    return region;
}

static bool walk(const struct vp_address_space_ops *ops, const struct moment *moment, vp_frames *out)
{
    static struct vp_walker *walker;
    walker = walker ? walker : vp_walker_new(vp_sites_new(17));
    struct own_space space = {{.ops = ops}, vp_tasks_thread(&tasks, (uint32_t)pid, (uint32_t)pid)->process};
    out->count = 0;
    return vp_walk_stack(walker, &space.base, &moment->registers, &moment->stack, out) == VP_END_COMPLETE;
}

/* A whole stack must have all of the frames, too. */
static bool is_wrong(const vp_frames *ours, bool whole, const vp_frames *known)
{
    for (size_t i = 0; i < (whole ? VP_MAX(ours->count, known->count) : ours->count); i++) {
        if (i < ours->count && i < known->count && ours->at[i].address == known->at[i].address)
            continue;
        const struct vp_frame *callee = &known->at[i - 1];
        fprintf(stderr, "wrong caller of %s+0x%" PRIx64 "\n", callee->image->path, callee->address);
        return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    static const struct vp_address_space_ops real = {.region_at = own_region_at},
                                             bare = {.region_at = region_without_tables};
    if (argc < 3 || !start_traced(argv + 2))
        return 2;
    VP_FREED vp_frames known = {0}, ours = {0};
    long stacks = 0, whole = 0, wrong = 0;
    for (long count = strtol(argv[1], NULL, 10), stops = 0; stacks < count && interrupt(); stops++) {
        if (stops % 256 == 0)
            survey_traced();
        struct moment moment = moment_of_traced();
        ptrace(PTRACE_CONT, pid, NULL, NULL);
        bool is_known = walk(&real, &moment, &known);
        VP_EACH (frame, &known)
            is_known &= !(frame->flags & (VP_FRAME_GUESSED | VP_FRAME_RECOVERED));
        if (is_known) {
            bool is_whole = walk(&bare, &moment, &ours);
            stacks++;
            whole += is_whole;
            wrong += is_wrong(&ours, is_whole, &known);
        }
        usleep(20);
    }
    end_traced();
    printf("%ld %ld %ld\n", stacks, whole, wrong);
    return 0;
}
