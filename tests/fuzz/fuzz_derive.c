#include "fuzz/derive_image.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct lines {
    struct guest_line *at;
    size_t count;
};

/* As image_read, but by bisection: a derivation reads far more than a sample does. */
static bool read_lines(void *context, uint64_t address, void *out, size_t count)
{
    const struct lines *lines = context;
    for (size_t done = 0, part; done < count; done += part) {
        size_t after = vp_vec_upper_bound(lines, address + done);
        uint64_t within = after ? address + done - lines->at[after - 1].address : VP_RAM_LINE;
        if (within >= VP_RAM_LINE)
            return false;
        part = VP_MIN(count - done, (size_t)(VP_RAM_LINE - within));
        memcpy((uint8_t *)out + done, lines->at[after - 1].bytes + within, part);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct derive_header header;
    if (size < sizeof header)
        return 0;
    memcpy(&header, data, sizeof header);
    size_t count = (size - sizeof header) / sizeof(struct guest_line);
    VP_FREED struct lines lines = {vp_alloc(count + 1, sizeof(struct guest_line)), count};
    memcpy(lines.at, data + sizeof header, count * sizeof(struct guest_line));
    exercise_derivation(&header, &(struct vp_guest_memory){read_lines, &lines});
    return 0;
}
