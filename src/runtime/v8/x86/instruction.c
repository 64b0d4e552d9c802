#include "runtime/v8/x86/instruction.h"

#include <string.h>

enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

/* What follows each opcode. m: operands. b, w, z, v, q: an immediate of 1, 2, up to 4, up to 8, or 8 bytes.
 * B, Z: both. t: operands, and an immediate if they say "test". !: it is not known. */
static const char plain[] = "mmmmbz!!mmmmbz!!"
                            "mmmmbz!!mmmmbz!!"
                            "mmmmbz!!mmmmbz!!"
                            "mmmmbz!!mmmmbz!!"
                            "!!!!!!!!!!!!!!!!"
                            "................"
                            "!!!m!!!!zZbB!!!!"
                            "bbbbbbbbbbbbbbbb"
                            "BZ!Bmmmmmmmmmmmm"
                            "..........!....."
                            "qqqq....bz......"
                            "bbbbbbbbvvvvvvvv"
                            "BBw.!!BZ!.!!!!!!"
                            "mmmm!!!!mmmmmmmm"
                            "!!!!!!!!zz!b!!!!"
                            "!!!!!.tt......mm";

static char form_after_escape(unsigned map, unsigned opcode)
{
    if (map != 1)
        return map == 3 ? 'B' : 'm';
    if (opcode == 0x0b) /* ud2 */
        return '!';
    if (opcode >> 4 == 8)
        return 'z';
    if (opcode == 0x77 || opcode == 0xa2 || opcode >> 3 == 0xc8 >> 3)
        return '.';
    return opcode && strchr("\x70\x71\x72\x73\xa4\xac\xba\xc2\xc4\xc5\xc6", (int)opcode) ? 'B' : 'm';
}

static unsigned byte(struct vp_cursor *in)
{
    return (unsigned)vp_cursor_le(in, 1);
}

static int64_t signed_number(struct vp_cursor *in, size_t width)
{
    uint64_t value = vp_cursor_le(in, width), sign = width ? UINT64_C(1) << (8 * width - 1) : 0;
    return (int64_t)((value ^ sign) - sign);
}

static void decode_operands(struct vp_cursor *in, unsigned rex, struct vp_x86_instruction *out)
{
    unsigned operands = byte(in), mode = operands >> 6, base = operands & 7;
    out->reg = (operands >> 3 & 7) | (rex & REX_R ? 8 : 0);
    out->in_memory = mode != 3;
    if (out->in_memory && base == 4) {
        unsigned scaled = byte(in);
        out->indexed = (scaled >> 3 & 7) != 4 || (rex & REX_X);
        base = scaled & 7;
    }
    bool baseless = mode == 0 && base == 5;
    out->rm = baseless ? VP_X86_NONE : base | (rex & REX_B ? 8 : 0);
    out->displacement = signed_number(in, baseless || mode == 2 ? 4 : mode == 1);
}

bool vp_x86_decode(const uint8_t bytes[VP_X86_LONGEST], struct vp_x86_instruction *out)
{
    struct vp_cursor in = vp_cursor_on(bytes, VP_X86_LONGEST);
    unsigned opcode = byte(&in), rex = 0, map = 0;
    size_t usual = 4;
    for (; opcode && strchr("\x2e\x3e\x64\x65\x66\x67\xf0\xf2\xf3", (int)opcode); opcode = byte(&in))
        usual = opcode == 0x66 ? 2 : usual;
    if (opcode >> 4 == 4) {
        rex = opcode;
        opcode = byte(&in);
    }
    bool vex = opcode == 0xc4 || opcode == 0xc5;
    if (vex) {
        map = opcode == 0xc4 ? byte(&in) & 31 : 1;
        byte(&in);
        opcode = byte(&in);
    } else if (opcode == 0x0f) {
        opcode = byte(&in);
        map = opcode == 0x38 ? 2 : opcode == 0x3a ? 3 : 1;
        opcode = map > 1 ? byte(&in) : opcode;
    }
    int form = vex || map ? form_after_escape(map, opcode) : plain[opcode];
    *out =
        (struct vp_x86_instruction){.opcode = vex || map > 1 ? VP_X86_VECTOR : map * VP_X86_ESCAPED + opcode,
                                    .wide = rex & REX_W,
                                    .reg = VP_X86_NONE,
                                    .rm = (opcode & 7) | (rex & REX_B ? 8 : 0)};
    if (strchr("mBZt", form))
        decode_operands(&in, rex, out);
    if (form == 't' && out->reg % 8 == 0)
        form = opcode & 1 ? 'z' : 'b';
    size_t width = form == 'b' || form == 'B'                  ? 1
                   : form == 'w'                               ? 2
                   : form == 'q' || (form == 'v' && out->wide) ? 8
                   : !strchr("zZv", form)                      ? 0
                   : out->wide                                 ? 4
                                                               : usual;
    out->immediate = signed_number(&in, width);
    out->length = (unsigned)(VP_X86_LONGEST - vp_cursor_left(&in));
    return form != '!' && !in.bad;
}
