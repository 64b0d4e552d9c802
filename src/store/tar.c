#include "store/tar.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"

enum { BLOCK = 512, MAX_NAME = 8192, MAX_MEMBERS = 1 << 16 };
enum { REGULAR = '0', LONG_NAME = 'L' };
#define MAX_MEMBER_SIZE (UINT64_C(1) << 33) /* eleven octal digits */

struct header {
    char name[100], mode[8], owner[8], group[8], size[12], modified[12], checksum[8], kind;
    char link[100], magic[8], rest[247];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

static const char zeros[2 * BLOCK];

static bool pad(int tar, uint64_t size)
{
    return vp_write_all(tar, zeros, (size_t)(-size % BLOCK));
}

static bool put_header(int tar, const char *name, char kind, uint64_t size, uint64_t modified)
{
    struct header header = {
        .mode = "0000600", .owner = "0000000", .group = "0000000", .kind = kind, .magic = "ustar  "};
    snprintf(header.name, sizeof header.name, "%s", name);
    snprintf(header.size, sizeof header.size, "%011" PRIo64, size);
    snprintf(header.modified, sizeof header.modified, "%011" PRIo64, modified);
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const uint8_t *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum - 1, "%06o", sum);
    return vp_write_all(tar, &header, sizeof header);
}

bool vp_tar_add(int tar, const char *name, int content)
{
    struct stat status;
    if (fstat(content, &status) != 0)
        return false;
    uint64_t size = (uint64_t)status.st_size, length = strlen(name) + 1;
    errno = EFBIG;
    if (size >= MAX_MEMBER_SIZE || (length > sizeof((struct header *)0)->name &&
                                    !(put_header(tar, "././@LongLink", LONG_NAME, length, 0) &&
                                      vp_write_all(tar, name, (size_t)length) && pad(tar, length))))
        return false;
    return put_header(tar, name, REGULAR, size, (uint64_t)status.st_mtime) &&
           vp_copy_range(tar, content, 0, size) && pad(tar, size);
}

bool vp_tar_end(int tar)
{
    return vp_write_all(tar, zeros, sizeof zeros);
}

bool vp_tar_recognises(const uint8_t *start, size_t count)
{
    return count >= BLOCK && memcmp(start + offsetof(struct header, magic), "ustar", 5) == 0 &&
           start[offsetof(struct header, mode) + 7] == 0;
}

struct vp_tar vp_tar_read(int fd, uint64_t file_size)
{
    struct vp_tar tar = {.fd = fd, .cut = true};
    char name[MAX_NAME + 1] = "";
    struct header header;
    for (uint64_t at = 0; tar.members.count < MAX_MEMBERS && vp_read_at(fd, at, &header, sizeof header);) {
        tar.cut = memcmp(&header, zeros, sizeof header) != 0;
        header.size[sizeof header.size - 1] = 0;
        uint64_t size = strtoull(header.size, NULL, 8), start = at + BLOCK;
        if (!vp_tar_recognises((const uint8_t *)&header, sizeof header) || size > file_size - start)
            break;
        at = start + size + -size % BLOCK;
        if (header.kind == LONG_NAME && size <= MAX_NAME && vp_read_at(fd, start, name, (size_t)size)) {
            name[size] = 0;
            continue;
        }
        if (!*name)
            snprintf(name, sizeof name, "%.*s", (int)sizeof header.name, header.name);
        if (header.kind == REGULAR)
            vp_vec_push(&tar.members, (struct vp_tar_member){vp_strdup(name), start, size, -1});
        *name = 0;
    }
    return tar;
}

int vp_tar_open(void *context, const char *name)
{
    struct vp_tar *tar = context;
    VP_EACH (member, &tar->members) {
        if (strcmp(member->name, name) != 0)
            continue;
        if (member->copy < 0 && (member->copy = memfd_create("archived", MFD_CLOEXEC)) >= 0 &&
            !vp_copy_range(member->copy, tar->fd, member->offset, member->size))
            vp_fd_drop(&member->copy);
        return member->copy < 0 || lseek(member->copy, 0, SEEK_SET) != 0
                   ? -1
                   : fcntl(member->copy, F_DUPFD_CLOEXEC, 0);
    }
    return -1;
}

void vp_tar_free(struct vp_tar *tar)
{
    VP_EACH (member, &tar->members) {
        free(member->name);
        vp_fd_drop(&member->copy);
    }
    vp_vec_free(&tar->members);
}
