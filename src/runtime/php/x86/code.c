#include "base/cursor.h"
#include "base/memory.h"
#include "runtime/php/cpu.h"
#include "unwind/x86/registers.h"

static bool skip(const uint8_t **code, const char *bytes)
{
    bool same = memcmp(*code, bytes, strlen(bytes)) == 0;
    *code += same ? strlen(bytes) : 0;
    return same;
}

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define MOV_RSP_TO_RBP "\x48\x89\xe5"

static uint32_t returned_number(const struct vp_binary *binary, uint64_t function)
{
    uint8_t bytes[16];
    const uint8_t *code = bytes;
    if (!vp_binary_read(binary, function, bytes, sizeof bytes))
        return 0;
    skip(&code, ENDBR64);
    skip(&code, "\x55");
    skip(&code, MOV_RSP_TO_RBP);
    return skip(&code, "\xb8") ? (uint32_t)vp_load(code, 4) : 0;
}

static struct vp_php_evaluator measure_evaluator(const struct vp_binary *binary, uint64_t function)
{
    static const struct {
        const char *code;
        uint8_t number;
    } pushes[] = {{"\x53", VP_RBX},     {"\x55", VP_RBP},     {"\x41\x54", VP_R12},
                  {"\x41\x55", VP_R13}, {"\x41\x56", VP_R14}, {"\x41\x57", VP_R15}};
    struct vp_php_evaluator evaluator = {.return_address = 8};
    uint32_t pushed = 8;
    uint8_t bytes[64];
    const uint8_t *code = bytes;
    if (!vp_binary_read(binary, function, bytes, sizeof bytes))
        return evaluator;
    skip(&code, ENDBR64);
    for (const uint8_t *before = NULL; code != before && code < bytes + sizeof bytes / 2;) {
        before = code;
        for (size_t i = 0; i < VP_COUNT(pushes); i++)
            if (skip(&code, pushes[i].code))
                evaluator.saved[pushes[i].number] = pushed += 8;
        /* A move between two registers. */
        if ((code[0] & 0xfa) == 0x48 && code[1] == 0x89 && code[2] >= 0xc0)
            code += 3;
    }
    uint32_t locals = skip(&code, "\x48\x83\xec")       ? *code
                      : skip(&code, "\x48\x81\xec")     ? (uint32_t)vp_load(code, 2)
                      : skip(&code, "\x48\x83\xc4\x80") ? 128
                                                        : 0;
    evaluator.size = locals ? locals + pushed : 0;
    return evaluator;
}

const struct vp_php_cpu vp_php_x86_64 = {VP_R14, VP_R15, .scratch = 512, returned_number, measure_evaluator};
