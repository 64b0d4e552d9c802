#include "runtime/jvm/x86/flow.h"

enum { LONGEST = 15, MAX_RESTORING = 96, POP_RBP = 0x5d };

struct instruction {
    enum vp_jvm_flow flow;
    uint64_t next, target;
    int64_t popped; /* what it adds to RSP */
    bool pops_fp;
};

/* What follows each opcode of one byte. m: a ModRM byte; b and z: a constant of one byte, and of the
 * operand's size up to four; B and Z: both; v: a constant of the operand's size; o: an address; t: as B or Z
 * for a test, else as m; j and J: the distance of a branch and of a jump; -: nothing; !: the flow ends, or is
 * not known. */
static const char forms[] = "mmmmbz!!mmmmbz!!mmmmbz!!mmmmbz!!"
                            "mmmmbz!!mmmmbz!!mmmmbz!!mmmmbz!!"
                            "!!!!!!!!!!!!!!!!----------------"
                            "!!!m!!!!zZbB!!!!jjjjjjjjjjjjjjjj"
                            "BZ!Bmmmmmmmmmmmm----------!-----"
                            "oooo----bz------bbbbbbbbvvvvvvvv"
                            "BB!!!!BZ!!!!!!!!mmmm!!!!mmmmmmmm"
                            "!!!!!!!!zJ!J!!!!!!!!!-tt------mm";
_Static_assert(sizeof forms == 256 + 1, "a form for each opcode");

/* The same in the maps that 0F, 0F 38 and 0F 3A lead to, as do the prefixes of vector instructions. */
static char form_in_map(unsigned map, unsigned opcode)
{
    if (map != 1)
        return map == 3 ? 'B' : 'm';
    if (opcode == 0x0b)
        return '!';
    if (opcode >> 4 == 8)
        return 'j';
    if (opcode == 0x31 || opcode == 0x77 || opcode == 0xa2 || opcode >> 3 == 0xc8 >> 3)
        return '-';
    return opcode && strchr("\x70\x71\x72\x73\xa4\xac\xba\xc2\xc4\xc5\xc6", (int)opcode) ? 'B' : 'm';
}

/* Reads on from the first byte after the prefixes, and gives the map. */
static unsigned read_opcode(struct vp_cursor *code, unsigned *opcode)
{
    unsigned map = 1;
    if (*opcode == 0x0f) {
        *opcode = vp_cursor_u8(code);
        if (*opcode != 0x38 && *opcode != 0x3a)
            return map;
        map = *opcode == 0x38 ? 2 : 3;
    } else if (*opcode == 0xc5) {
        vp_cursor_u8(code);
    } else if (*opcode == 0xc4 || *opcode == 0x62) {
        map = vp_cursor_le(code, *opcode == 0xc4 ? 2 : 3) & 7;
    } else {
        return 0;
    }
    *opcode = vp_cursor_u8(code);
    return map;
}

static unsigned read_modrm(struct vp_cursor *code)
{
    enum { REGISTER_MODE = 3, HAS_SIB = 4, NO_BASE = 5 };
    unsigned modrm = vp_cursor_u8(code), mode = modrm >> 6, base = modrm & 7;
    if (mode == REGISTER_MODE)
        return modrm;
    if (base == HAS_SIB)
        base = vp_cursor_u8(code) & 7;
    vp_cursor_take(code, mode == 2 || (mode == 0 && base == NO_BASE) ? 4 : mode);
    return modrm;
}

static size_t constant_width(char form, bool is_wide, bool is_short)
{
    if (form == 'o' || (form == 'v' && is_wide))
        return 8;
    if (strchr("zZv", form))
        return is_short && !is_wide ? 2 : 4;
    return form == 'b' || form == 'B';
}

static struct instruction decode(struct vp_memory *memory, uint64_t address)
{
    uint8_t bytes[LONGEST];
    if (!vp_read_live(memory, address, bytes, sizeof bytes))
        return (struct instruction){.flow = VP_JVM_STOP};
    struct vp_cursor code = vp_cursor_on(bytes, sizeof bytes);
    unsigned opcode, rex = 0;
    bool is_short = false;
    while ((opcode = vp_cursor_u8(&code)) &&
           strchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", (int)opcode))
        is_short |= opcode == 0x66;
    if (opcode >> 4 == 4) {
        rex = opcode;
        opcode = vp_cursor_u8(&code);
    }
    unsigned map = read_opcode(&code, &opcode);
    char form = (char)(map ? form_in_map(map, opcode) : forms[opcode]);
    unsigned modrm = strchr("mBZt", form) ? read_modrm(&code) : 0, extension = modrm >> 3 & 7;
    if (form == 't' && extension == 0)
        form = opcode & 1 ? 'Z' : 'B';
    bool leaps = form == 'j' || form == 'J';
    size_t width = leaps ? (map || opcode == 0xe9 ? 4 : 1) : constant_width(form, rex & 8, is_short);
    int64_t constant = vp_cursor_signed(&code, width);

    struct instruction decoded = {form == 'j' ? VP_JVM_BRANCH : VP_JVM_PLAIN, .next = address + code.offset};
    decoded.target = decoded.next + (uint64_t)constant;
    if (code.bad || form == '!' || (!map && opcode == 0xff && extension == 4))
        decoded.flow = VP_JVM_STOP;
    else if (form == 'J')
        decoded.flow = VP_JVM_JUMP;
    else if (!map && opcode >> 4 == 5)
        decoded.popped = opcode & 8 ? 8 : -8;
    else if (!map && rex == 0x48 && (opcode | 2) == 0x83 && (modrm == 0xc4 || modrm == 0xec))
        decoded.popped = modrm == 0xc4 ? constant : -constant;
    decoded.pops_fp = bytes[0] == POP_RBP;
    return decoded;
}

struct vp_jvm_instruction vp_jvm_instruction_at(struct vp_memory *memory, uint64_t address)
{
    struct instruction decoded = decode(memory, address);
    return (struct vp_jvm_instruction){decoded.flow, decoded.next, decoded.target};
}

uint64_t vp_jvm_pushed_bytes(struct vp_memory *memory, const struct vp_jvm_blob *nmethod, uint64_t pc)
{
    int64_t sum = 0, most = 0;
    for (unsigned i = 0; i < MAX_RESTORING && pc >= nmethod->frame_complete && pc < nmethod->stubs; i++) {
        struct instruction instruction = decode(memory, pc);
        if (instruction.pops_fp) /* the instruction before took the frame itself away */
            break;
        most = VP_MAX(most, sum);
        if (instruction.flow == VP_JVM_STOP)
            break;
        sum += instruction.popped;
        pc = instruction.flow == VP_JVM_JUMP ? instruction.target : instruction.next;
    }
    return (uint64_t)most;
}

size_t vp_jvm_frame_set_at(const uint8_t *code, size_t size)
{
    static const uint8_t enter[] = {0x50, 0x55, 0x48, 0x8b, 0xec}; /* push rax; push rbp; mov rbp, rsp */
    const uint8_t *found = memmem(code, size, enter, sizeof enter);
    return found ? (size_t)(found - code) + sizeof enter : 0;
}
