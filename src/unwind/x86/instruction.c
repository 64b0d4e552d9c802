#include "unwind/x86/instruction.h"

#include <string.h>

enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

/* What follows each opcode. m: operands. b, w, e, z, v, q: an immediate of 1, 2, 3, up to 4 or up to 8 bytes,
 * or an address. B, Z: both. t: operands, and an immediate if they say "test". 3: nothing, and it is only for
 * 32-bit code. !: a trap, or not for programs. */
static const char plain[] = "mmmmbz!!mmmmbz!!"
                            "mmmmbz!!mmmmbz!!"
                            "mmmmbz!3mmmmbz!3"
                            "mmmmbz!3mmmmbz!3"
                            "3333333333333333"
                            "................"
                            "33!m!!!!zZbB...."
                            "bbbbbbbbbbbbbbbb"
                            "BZ!Bmmmmmmmmmmmm"
                            "..........!....."
                            "qqqq....bz......"
                            "bbbbbbbbvvvvvvvv"
                            "BBw.!!BZe.!!!b!!"
                            "mmmm!!!.mmmmmmmm"
                            "bbbbbbbbzz!b...."
                            "!!!!!.tt......mm";

static const char escaped[] = "mmmm!.!!!!!!!m.B"
                              "mmmmmmmmmmmmmmmm"
                              "!!!!!!!!mmmmmmmm"
                              "....!!!!!!!!!!!!"
                              "mmmmmmmmmmmmmmmm"
                              "mmmmmmmmmmmmmmmm"
                              "mmmmmmmmmmmmmmmm"
                              "BBBBmmm.mmmmmmmm"
                              "zzzzzzzzzzzzzzzz"
                              "mmmmmmmmmmmmmmmm"
                              "!!.mBmmm!!!mBmmm"
                              "mm!m!!mmm!Bmmmmm"
                              "mmBmBBBm........"
                              "mmmmmmmmmmmmmmmm"
                              "mmmmmmmmmmmmmmmm"
                              "mmmmmmmmmmmmmmm!";

/* Maps 5 and 6 are EVEX's, and 8 to 10 XOP's. */
static int form_of(unsigned map, unsigned opcode)
{
    static const char others[] = "!!mB!mm!BmZ";
    return map == 0                  ? plain[opcode]
           : map == 1                ? escaped[opcode]
           : map < sizeof others - 1 ? others[map]
                                     : '!';
}

static unsigned byte(struct vp_cursor *in)
{
    return vp_cursor_u8(in);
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
    out->displacement = vp_cursor_signed(in, baseless || mode == 2 ? 4 : mode == 1);
}

/* These bytes are older instructions too, which the next one tells apart. */
static bool starts_vector(unsigned opcode, unsigned next, unsigned word)
{
    return opcode == 0x8f
               ? (next & 31) >= 8
               : (opcode == 0xc4 || opcode == 0xc5 || opcode == 0x62) && (word == 8 || next >= 0xc0);
}

/* Gives the map. Most of the bits are stored inverted. */
static unsigned decode_vector(struct vp_cursor *in, unsigned kind, unsigned *rex,
                              struct vp_x86_instruction *out)
{
    static const uint8_t prefixes[] = {0, 0x66, 0xf3, 0xf2};
    unsigned first = byte(in), second = kind == 0xc5 ? first & 0x7f : byte(in);
    if (kind == 0x62)
        byte(in);
    *rex = (~first >> 5 & (kind == 0xc5 ? REX_R : REX_R | REX_X | REX_B)) | (second >> 7 ? REX_W : 0);
    out->third = ~second >> 3 & 15;
    out->prefix = prefixes[second & 3];
    return kind == 0xc5 ? 1 : first & (kind == 0x62 ? 7 : 31);
}

static size_t immediate_width(int form, const struct vp_x86_instruction *i, bool narrow, size_t address)
{
    size_t usual = narrow && !i->wide ? 2 : 4;
    switch (form == 't' && i->reg % 8 < 2 ? "bz"[i->opcode & 1] : form) {
    // clang-format off
    case 'b': case 'B': return 1;
    case 'w': return 2;
    case 'e': return 3;
    case 'z': case 'Z': return usual;
    case 'v': return i->wide ? 8 : usual;
    case 'q': return address;
    default: return 0;
    }
    // clang-format on
}

bool vp_x86_decode(const uint8_t bytes[VP_X86_LONGEST], unsigned word, struct vp_x86_instruction *out)
{
    struct vp_cursor in = vp_cursor_on(bytes, VP_X86_LONGEST);
    unsigned opcode = byte(&in), rex = 0, map = 0, address = word;
    bool narrow = false;
    *out = (struct vp_x86_instruction){.reg = VP_X86_NONE};
    for (; opcode && strchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", (int)opcode);
         opcode = byte(&in)) {
        narrow |= opcode == 0x66;
        address = opcode == 0x67 ? word / 2 : address;
        out->in_segment |= opcode == 0x64 || opcode == 0x65;
        out->prefix = opcode >= 0xf2 || (opcode == 0x66 && !out->prefix) ? opcode : out->prefix;
    }
    if (word == 8 && opcode >> 4 == 4) {
        rex = opcode;
        opcode = byte(&in);
    }
    bool vector = starts_vector(opcode, (unsigned)vp_cursor_at(in, in.offset, 1), word);
    if (vector) {
        map = decode_vector(&in, opcode, &rex, out);
        opcode = byte(&in);
        rex &= word == 8 ? 15 : REX_W;
    } else if (opcode == 0x0f) {
        opcode = byte(&in);
        map = opcode == 0x38 ? 2 : opcode == 0x3a ? 3 : 1;
        opcode = map > 1 ? byte(&in) : opcode;
    }
    int form = vector && map == 0 ? '!' : form_of(map, opcode);
    out->opcode = (vector ? VP_X86_VECTOR : 0) + map * VP_X86_ESCAPED + opcode;
    out->wide = rex & REX_W;
    out->has_rex = rex != 0;
    out->rm = (opcode & 7) | (rex & REX_B ? 8 : 0);
    if (strchr("mBZt", form))
        decode_operands(&in, rex, out);
    out->immediate = vp_cursor_signed(&in, immediate_width(form, out, narrow, address));
    out->length = (unsigned)(VP_X86_LONGEST - vp_cursor_left(&in));
    return form != '!' && (form != '3' || word == 4) && (address > 2 || !out->in_memory) && !in.bad;
}
