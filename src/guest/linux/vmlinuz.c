#include "guest/linux/vmlinuz.h"

#include <lz4.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "base/cursor.h"
#include "base/expansion.h"

enum { LARGEST = 512 << 20 };
enum { ANY_RATIO_BYTES = 16 << 20, MAX_RATIO = 100 };

/* Each fills exactly `size` bytes or fails. */
static bool unpack_gzip(struct vp_cursor in, uint8_t *out, size_t size)
{
    z_stream stream = {
        .next_in = (Bytef *)in.base, .avail_in = (uInt)in.length, .next_out = out, .avail_out = (uInt)size};
    if (inflateInit2(&stream, 16 + MAX_WBITS) != Z_OK)
        return false;
    bool done = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_out == 0;
    inflateEnd(&stream);
    return done;
}

static bool unpack_xz_or_lzma(struct vp_cursor in, uint8_t *out, size_t size)
{
    lzma_stream stream = {.next_in = in.base, .avail_in = in.length, .next_out = out, .avail_out = size};
    if (lzma_auto_decoder(&stream, LARGEST, 0) != LZMA_OK)
        return false;
    bool done = lzma_code(&stream, LZMA_FINISH) == LZMA_STREAM_END && stream.avail_out == 0;
    lzma_end(&stream);
    return done;
}

static bool unpack_zstd(struct vp_cursor in, uint8_t *out, size_t size)
{
    return ZSTD_decompress(out, size, in.base, in.length - 4) == size;
}

/* LZ4's legacy frame: a magic number, then blocks that each start with their length. */
static bool unpack_lz4(struct vp_cursor in, uint8_t *out, size_t size)
{
    vp_cursor_u32(&in);
    for (size_t done = 0; done < size;) {
        struct vp_cursor block = vp_cursor_slice(&in, vp_cursor_u32(&in));
        int count = block.bad ? 0
                              : LZ4_decompress_safe((const char *)block.base, (char *)out + done,
                                                    (int)block.length, (int)(size - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool vp_vmlinuz_unpack(const struct vp_bytes *file, const struct vp_payload *place, const char *path,
                       struct vp_buffer *out, struct vp_err *err)
{
    static const struct {
        uint8_t magic[2];
        bool (*unpack)(struct vp_cursor in, uint8_t *out, size_t size);
    } formats[] = {
        {{0x1f, 0x8b}, unpack_gzip}, {{0xfd, '7'}, unpack_xz_or_lzma}, {{0x5d, 0}, unpack_xz_or_lzma},
        {{0x28, 0xb5}, unpack_zstd}, {{0x02, 0x21}, unpack_lz4},
    };
    static const char remedy[] = "give the kernel's vmlinux or System.map instead";
    VP_FREED uint8_t *payload =
        place->length >= 8 ? vp_bytes_copy(file, place->offset, place->length, LARGEST) : NULL;
    size_t length = (size_t)place->length;
    if (payload && !place->compressed) {
        vp_buffer_put(out, payload, length);
        return true;
    }
    size_t size = payload ? (size_t)vp_load(payload + length - 4, 4) : 0;
    if (size == 0 || size > LARGEST)
        return vp_fail(err, VP_E_CORRUPT, remedy, "the boot image %s is cut short or damaged", path);
    if (vp_is_bomb(length, size, ANY_RATIO_BYTES, MAX_RATIO))
        return vp_fail(err, VP_E_CORRUPT, remedy, "the kernel in %s expands more than %d times", path,
                       MAX_RATIO);
    for (size_t i = 0; i < VP_COUNT(formats); i++) {
        if (memcmp(payload, formats[i].magic, 2) != 0)
            continue;
        if (!formats[i].unpack(vp_cursor_on(payload, length), vp_buffer_room(out, size), size))
            return vp_fail(err, VP_E_CORRUPT, remedy, "the compressed kernel in %s is damaged", path);
        out->count += size;
        return true;
    }
    return vp_fail(err, VP_E_UNSUPPORTED, remedy,
                   "the kernel in %s is not compressed with gzip, xz, lzma, zstd or lz4", path);
}
