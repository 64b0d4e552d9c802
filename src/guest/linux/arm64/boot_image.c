/* The headers are described in the kernel's Documentation/arch/arm64/booting.rst, and in
 * drivers/firmware/efi/libstub/zboot-header.S. */
#include "guest/linux/arm64/boot_image.h"

#include "base/cursor.h"

enum { MAGIC = 0x38, ZBOOT_PAYLOAD = 8, ZBOOT_METHOD = 24, HEADER = 64 };

/* The header has a segment to itself. */
uint64_t vp_arm64_code_offset(const struct vp_bytes *kernel)
{
    char magic[4];
    return vp_bytes_read(kernel, MAGIC, magic, sizeof magic) && memcmp(magic, "ARM\x64", 4) == 0 ? 64 << 10
                                                                                                 : 0;
}

bool vp_arm64_find_payload(const struct vp_bytes *file, struct vp_payload *out)
{
    uint8_t header[HEADER];
    if (!vp_bytes_read(file, 0, header, sizeof header))
        return false;
    if (memcmp(header, "MZ", 2) == 0 && memcmp(header + 4, "zimg", 4) == 0) {
        /* Only gzip has the size within its own stream. */
        uint64_t beyond = memcmp(header + ZBOOT_METHOD, "gzip", 4) == 0 ? 0 : 4;
        *out = (struct vp_payload){vp_load(header + ZBOOT_PAYLOAD, 4),
                                   vp_load(header + ZBOOT_PAYLOAD + 4, 4) + beyond, true};
        return true;
    }
    *out = (struct vp_payload){0, file->size, memcmp(header, "\x1f\x8b", 2) == 0};
    return out->compressed || vp_arm64_code_offset(file);
}
