#include "guest/linux/x86/mentions.h"

#include "base/cursor.h"

/* What follows each opcode, sixteen to a row:
 *   .  nothing         m  a ModRM operand     p  an opcode: this is a prefix    !  we do not know
 *   b  a byte          B  ModRM and a byte    j  a jump's distance              o  an address
 *   z  2 or 4 bytes    Z  ModRM and those     v  2, 4 or 8 bytes                w  2 bytes
 *   t  ModRM, and a constant if it is a test  n  ModRM that is not accessed     x  a further opcode byte */
static const char plain_forms[] = "mmmmbz..mmmmbz.x"
                                  "mmmmbz..mmmmbz.."
                                  "mmmmbzp.mmmmbzp."
                                  "mmmmbzp.mmmmbzp."
                                  "................"
                                  "................"
                                  "..!mppppzZbB...."
                                  "bbbbbbbbbbbbbbbb"
                                  "BZBBmmmmmmmmmmmm"
                                  "..........!....."
                                  "oooo....bz......"
                                  "bbbbbbbbvvvvvvvv"
                                  "BBw.!!BZ!.w..b.."
                                  "mmmmbb..mmmmmmmm"
                                  "bbbbbbbbjj!b...."
                                  "p.pp..tt......mm";
static const char escaped_forms[] = "mmmm!.....!.!n.!"
                                    "mmmmmmmmnnnnnnnn"
                                    "mmmm!!!!mmmmmmmm"
                                    "......!.x!x!!!!!"
                                    "mmmmmmmmmmmmmmmm"
                                    "mmmmmmmmmmmmmmmm"
                                    "mmmmmmmmmmmmmmmm"
                                    "BBBBmmm.mm!!mmmm"
                                    "jjjjjjjjjjjjjjjj"
                                    "mmmmmmmmmmmmmmmm"
                                    "...mBm!!...mBmmm"
                                    "mmmmmmmmmnBmmmmm"
                                    "mmBmBBBm........"
                                    "mmmmmmmmmmmmmmmm"
                                    "mmmmmmmmmmmmmmmm"
                                    "mmmmmmmmmmmmmmmm";

enum { ESCAPED = 0x100, FS = 0x64, GS = 0x65, NARROW = 0x66, LEA = 0x8d, REX_WIDE = 8, REX_BASE = 1 };

struct instruction {
    unsigned opcode, rex, extension; /* extension: the middle bits of ModRM */
    char form;
    bool narrow, per_cpu;
    bool has_operand, from_pc;
    struct vp_mention operand;
};

static uint64_t read_signed(struct vp_cursor *code, unsigned width)
{
    return width ? (uint64_t)vp_cursor_signed(code, width) : 0;
}

static struct instruction read_opcode(struct vp_cursor *code, unsigned word)
{
    struct instruction in = {0};
    for (in.opcode = vp_cursor_u8(code); plain_forms[in.opcode] == 'p'; in.opcode = vp_cursor_u8(code)) {
        in.narrow |= in.opcode == NARROW;
        in.per_cpu |= in.opcode == (word == 8 ? GS : FS);
    }
    if (word == 8 && in.opcode >> 4 == 4) {
        in.rex = in.opcode;
        in.opcode = vp_cursor_u8(code);
    }
    in.form = plain_forms[in.opcode];
    if (in.form == 'x') {
        in.opcode = ESCAPED + vp_cursor_u8(code);
        in.form = escaped_forms[in.opcode - ESCAPED];
    }
    if (in.form == 'x') {
        vp_cursor_u8(code);
        in.form = in.opcode == ESCAPED + 0x3a ? 'B' : 'm';
    }
    return in;
}

static void read_modrm(struct vp_cursor *code, unsigned word, struct instruction *in)
{
    enum { REGISTER_MODE = 3, HAS_SIB = 4, STACK_POINTER = 4, NO_BASE = 5 };
    unsigned modrm = vp_cursor_u8(code), mode = modrm >> 6, base = modrm & 7;
    in->extension = modrm >> 3 & 7;
    if (mode == REGISTER_MODE)
        return;
    in->from_pc = word == 8 && mode == 0 && base == NO_BASE;
    if (base == HAS_SIB)
        base = vp_cursor_u8(code) & 7;
    bool absolute = mode == 0 && base == NO_BASE;
    in->operand.kind = absolute ? VP_MENTION_VARIABLE : VP_MENTION_MEMBER;
    in->operand.value = read_signed(code, absolute || mode == 2 ? 4 : mode);
    bool does_nothing = in->form == 'n' || (in->opcode == LEA && in->operand.value == 0);
    in->has_operand = !does_nothing && (base != STACK_POINTER || (in->rex & REX_BASE));
}

static unsigned constant_width(const struct instruction *in)
{
    unsigned full = in->narrow && !(in->rex & REX_WIDE) ? 2 : 4;
    switch (in->form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'j':
        return 4;
    case 'z':
    case 'Z':
        return full;
    case 'v':
        return in->rex & REX_WIDE ? 8 : full;
    case 't':
        return in->extension >= 2 ? 0 : in->opcode & 1 ? full : 1;
    default:
        return 0;
    }
}

static enum vp_access access_of(const struct instruction *in)
{
    switch (in->opcode) {
    case 0x8a ... 0x8b:
    case 0xa0 ... 0xa1:
        return VP_ACCESS_LOAD;
    case 0x88 ... 0x89:
    case 0xa2 ... 0xa3:
    case 0xc6 ... 0xc7:
        return VP_ACCESS_STORE;
    case 0x80 ... 0x83:
        return in->extension == 1 ? VP_ACCESS_OR : in->extension == 4 ? VP_ACCESS_AND : VP_ACCESS_OTHER;
    default:
        return VP_ACCESS_OTHER;
    }
}

void vp_x86_mentions(const uint8_t *bytes, size_t size, uint64_t address, unsigned word, vp_mentions *out)
{
    struct vp_cursor code = vp_cursor_on(bytes, size);
    uint64_t mask = word == 8 ? UINT64_MAX : UINT32_MAX;
    while (vp_cursor_left(&code) > 0) {
        struct instruction in = read_opcode(&code, word);
        if (strchr("mBZtn", in.form)) {
            read_modrm(&code, word, &in);
        } else if (in.form == 'o') {
            in.operand = (struct vp_mention){.kind = VP_MENTION_VARIABLE, .value = read_signed(&code, word)};
            in.has_operand = true;
        }
        uint64_t constant = read_signed(&code, constant_width(&in)) & mask;
        if (code.bad || in.form == '!' || in.form == 'p')
            return;
        if (in.has_operand) {
            struct vp_mention operand = in.operand;
            operand.value = (operand.value + (in.from_pc ? address + code.offset : 0)) & mask;
            operand.kind = in.per_cpu ? VP_MENTION_PER_CPU : operand.kind;
            operand.constant = constant;
            operand.access = access_of(&in);
            operand.width = !(in.opcode & 1) ? 1 : in.rex & REX_WIDE ? 8 : in.narrow ? 2 : 4;
            vp_vec_push(out, operand);
        }
        if (strchr("zZv", in.form))
            vp_vec_push(out, (struct vp_mention){.kind = VP_MENTION_CONSTANT, .value = constant});
    }
}
