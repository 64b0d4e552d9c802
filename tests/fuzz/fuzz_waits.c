#include "fuzz/guest_image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct guest_header header;
    struct guest_image image;
    if (image_open(data, size, &header, &image))
        exercise_waits(&header, &(struct vp_guest_memory){image_read, &image});
    return 0;
}
