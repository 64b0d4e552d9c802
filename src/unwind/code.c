#include "unwind/code.h"

#include <string.h>

#include "base/memory.h"

size_t vp_code_fetch(struct vp_code *code, uint64_t address, uint8_t *out, size_t count)
{
    size_t done = 0;
    while (done < count) {
        uint64_t at = address + done, start = at - at % VP_CODE_LINE;
        struct vp_code_line *line = &code->lines[at / VP_CODE_LINE % VP_CODE_LINES];
        if (line->end != start + VP_CODE_LINE) {
            line->end = start + VP_CODE_LINE;
            line->readable = vp_bytes_read(code->bytes, start, line->bytes, VP_CODE_LINE);
        }
        size_t piece = line->readable ? (size_t)VP_MIN((uint64_t)(count - done), line->end - at) : 1;
        if (line->readable)
            memcpy(out + done, line->bytes + (at - start), piece);
        else if (!vp_bytes_read(code->bytes, at, out + done, piece)) /* the code may end within the line */
            break;
        done += piece;
    }
    memset(out + done, 0, count - done);
    return done;
}
