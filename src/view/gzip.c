#include "view/gzip.h"

#include <zlib.h>

enum { GZIP_WINDOW = 15 + 16, MEMORY_LEVEL = 8, STEP = 1 << 20 };

void vp_gzip(struct vp_buffer *bytes)
{
    struct vp_buffer packed = {0};
    z_stream stream = {.next_in = bytes->at};
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        vp_out_of_memory();
    for (size_t left = bytes->count;;) {
        uInt offered = stream.avail_in = (uInt)VP_MIN(left, (size_t)STEP);
        stream.next_out = vp_buffer_room(&packed, STEP);
        stream.avail_out = STEP;
        int result = deflate(&stream, offered == left ? Z_FINISH : Z_NO_FLUSH);
        left -= offered - stream.avail_in;
        packed.count += STEP - stream.avail_out;
        if (result != Z_OK)
            break;
    }
    deflateEnd(&stream);
    vp_buffer_free(bytes);
    *bytes = packed;
}
