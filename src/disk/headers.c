#include "disk/headers.h"

#include <endian.h>
#include <string.h>

#include "base/cursor.h"

bool vp_qcow2_parse(const uint8_t *head, size_t length, struct vp_qcow2 *out)
{
    struct vp_cursor c = vp_cursor_on(head, length);
    const uint8_t *magic = vp_cursor_take(&c, 4);
    uint32_t version = be32toh(vp_cursor_u32(&c));
    uint64_t name_at = be64toh(vp_cursor_u64(&c)), name_length = be32toh(vp_cursor_u32(&c));
    vp_cursor_u32(&c); /* the size of a cluster */
    *out = (struct vp_qcow2){.size = be64toh(vp_cursor_u64(&c))};
    out->is_encrypted = vp_cursor_u32(&c) != 0;
    if (c.bad || memcmp(magic, "QFI\xfb", 4) != 0 || version < 2)
        return false;
    if (name_at == 0)
        return true;
    if (name_length < sizeof out->backing && name_at <= length && name_length <= length - name_at)
        memcpy(out->backing, head + name_at, (size_t)name_length);
    else
        strcpy(out->backing, "?"); /* it must not pass for an image that stands alone */
    return true;
}

uint32_t vp_mbr_link(const uint8_t table[static VP_SECTOR])
{
    enum { ENTRIES_AT = 446, ENTRY = 16, TYPE_AT = 4, START_AT = 8 };
    for (const uint8_t *entry = table + ENTRIES_AT; entry < table + ENTRIES_AT + 4 * (size_t)ENTRY;
         entry += ENTRY)
        if (entry[TYPE_AT] == 0x05 || entry[TYPE_AT] == 0x0f || entry[TYPE_AT] == 0x85)
            return (uint32_t)vp_load(entry + START_AT, 4);
    return 0;
}

/* Places in an XFS inode of version 3, from "XFS Algorithms & Data Structures". */
enum {
    VERSION_AT = 4,
    LARGE_EXTENT_COUNT_AT = 24,
    MODIFIED_AT = 40,
    EXTENT_COUNT_AT = 76,
    ATTRIBUTE_EXTENT_COUNT_AT = 80,
    GENERATION_AT = 92,
    FLAGS_AT = 120,
    NUMBER_AT = 152,
    CORE_BYTES = 176,
    HAS_BIG_TIME = 1 << 3,
    HAS_LARGE_EXTENT_COUNTS = 1 << 4,
};

void vp_xfs_inode_adapt(uint8_t *bytes, size_t length, uint64_t *number, struct vp_disk_stamp *stamp)
{
    if (length < CORE_BYTES || memcmp(bytes, "IN", 2) != 0 || bytes[VERSION_AT] != 3)
        return;
    uint64_t flags = be64toh(vp_load(bytes + FLAGS_AT, 8)), time = be64toh(vp_load(bytes + MODIFIED_AT, 8));
    *number = be64toh(vp_load(bytes + NUMBER_AT, 8));
    stamp->generation = be32toh((uint32_t)vp_load(bytes + GENERATION_AT, 4));
    stamp->seconds =
        flags & HAS_BIG_TIME ? time / 1000000000 - (UINT64_C(1) << 31) : (uint64_t)((int64_t)time >> 32);
    stamp->nanoseconds = flags & HAS_BIG_TIME ? time % 1000000000 : (uint32_t)time;
    if (flags & HAS_LARGE_EXTENT_COUNTS) {
        memcpy(bytes + ATTRIBUTE_EXTENT_COUNT_AT, bytes + EXTENT_COUNT_AT + 2, 2);
        memcpy(bytes + EXTENT_COUNT_AT, bytes + LARGE_EXTENT_COUNT_AT + 4, 4);
    }
}
