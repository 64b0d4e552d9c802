/* The header is described in the kernel's Documentation/arch/x86/boot.rst. */
#include "guest/linux/x86/boot_image.h"

#include <string.h>

enum { SETUP_SECTORS = 0x1f1, SIGNATURE = 0x202, PAYLOAD = 0x248, SECTOR = 512 };

bool vp_x86_find_payload(const struct vp_bytes *file, struct vp_payload *out)
{
    char signature[4];
    uint8_t sectors = 0;
    uint32_t place[2] = {0}; /* offset and length */
    if (!vp_bytes_read(file, SIGNATURE, signature, sizeof signature) || memcmp(signature, "HdrS", 4) != 0)
        return false;
    vp_bytes_read(file, SETUP_SECTORS, &sectors, 1);
    vp_bytes_read(file, PAYLOAD, place, sizeof place);
    *out = (struct vp_payload){((sectors ? sectors : 4) + UINT64_C(1)) * SECTOR + place[0], place[1], true};
    return true;
}
