#include "object/member.h"

#include <elf.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"

enum { PAGE = 4096, MAX_PAGES = 1 << 17, MAX_MAPPINGS = 4096, MAX_COPY = 1 << 30 };

uint64_t vp_member_start(struct vp_members *members, const struct vp_bytes *outer, uint64_t offset)
{
    uint64_t known = vp_map_get(&members->starts, offset);
    if (known || offset == 0 || members->starts.count >= MAX_MAPPINGS)
        return known ? known - 1 : 0;
    /* A page that is missing from a guest's memory may be the one, and the next header another member's. The
     * caller's check of the segments has to tell. */
    uint64_t start = offset - offset % PAGE;
    for (char magic[SELFMAG]; start > 0; start -= PAGE) {
        if (members->pages_read++ >= MAX_PAGES)
            return 0;
        if (vp_bytes_read(outer, start, magic, sizeof magic) && memcmp(magic, ELFMAG, SELFMAG) == 0)
            break;
    }
    vp_map_put(&members->starts, offset, start + 1);
    return start;
}

/* A zip archive's member follows its header, its name, and an extra field that may pad it to a page. */
char *vp_member_path(const struct vp_bytes *outer, const char *outer_path, uint64_t start)
{
    enum { HEADER = 30, LENGTHS = 26, LONGEST_NAME = 1024 };
    size_t size = (size_t)VP_MIN(start, (uint64_t)HEADER + LONGEST_NAME + UINT16_MAX);
    VP_FREED uint8_t *before = vp_bytes_copy(outer, start - size, size, size);
    for (size_t back = HEADER; before && back <= size; back++) {
        const uint8_t *header = before + size - back;
        size_t length = (size_t)vp_load(header + LENGTHS, 2);
        if (memcmp(header, "PK\3\4", 4) != 0 || HEADER + length + vp_load(header + LENGTHS + 2, 2) != back)
            continue;
        VP_FREED char *name = vp_format("%.*s", (int)VP_MIN(length, (size_t)LONGEST_NAME), header + HEADER);
        return vp_format("%s!%s@0x%" PRIx64, outer_path, vp_base_name(name), start);
    }
    return vp_format("%s@0x%" PRIx64, outer_path, start);
}

int vp_member_open(const char *folder, const char *path)
{
    VP_FREED char *outer = vp_strdup(path);
    char *mark = strrchr(outer, '@');
    uint64_t start;
    struct stat status;
    if (!mark || !vp_starts_with(mark, "@0x") || !vp_parse_integer(mark + 1, 0, INT64_MAX, &start))
        return -1;
    *mark = 0;
    *strchrnul(outer + (vp_base_name(outer) - outer), '!') = 0;
    VP_CLOSED int fd = vp_open_regular_under(folder, outer, &status);
    int copy = fd >= 0 ? memfd_create("member", MFD_CLOEXEC) : -1;
    if (copy >= 0 && sendfile(copy, fd, &(off_t){(off_t)start}, MAX_COPY) <= 0)
        vp_fd_drop(&copy);
    return copy;
}
