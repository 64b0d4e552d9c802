#include "object/demangle/schemes.h"

#include <ctype.h>

#include "base/text.h"

#define DIGITS "0123456789"

static bool is_upper(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

/* False unless there are that many hex digits, and they make a character. */
static bool put_character(struct vp_buffer *out, const char *digits, size_t count, bool is_byte)
{
    char text[16] = "";
    uint64_t value;
    if (count >= sizeof text || strnlen(digits, count) < count)
        return false;
    memcpy(text, digits, count);
    if (strspn(text, DIGITS "abcdefABCDEF") < count || !vp_parse_integer(text, 16, 0x10ffff, &value) ||
        value == 0)
        return false;
    text[0] = (char)value;
    vp_buffer_put(out, text, is_byte ? 1 : vp_put_utf8(text, (uint32_t)value));
    return true;
}

/* camlModule__function_123, with a dot after the module from 5.1 on. $XX is a byte of an operator. The number
 * is all that tells anonymous functions apart. */
bool vp_demangle_ocaml(const char *symbol, struct vp_buffer *out)
{
    if (!vp_starts_with(symbol, "caml") || !is_upper(symbol[4]))
        return false;
    const char *end = symbol + strlen(symbol), *stamp = strrchr(symbol, '_');
    if (stamp && stamp[1] && stamp + 1 + strspn(stamp + 1, DIGITS) == end && stamp[-1] != '.')
        end = stamp;
    bool in_function = false;
    size_t last_part = 0;
    for (const char *at = symbol + 4; at < end; at++) {
        bool separates = *at == '.' || (!in_function && at[0] == '_' && at[1] == '_' && at + 2 < end);
        if (separates) {
            at += *at == '_';
            in_function = !is_upper(at[1]);
            vp_buffer_put(out, ".", 1);
            last_part = out->count;
        } else if (*at == '$' && put_character(out, at + 1, 2, true)) {
            at += 2;
        } else {
            vp_buffer_put(out, at, 1);
        }
    }
    if (strcmp(vp_buffer_text(out) + last_part, "fun") == 0)
        vp_buffer_put(out, end, strlen(end));
    return last_part > 0;
}

/* gfortran's __module_MOD_procedure. */
bool vp_demangle_fortran(const char *symbol, struct vp_buffer *out)
{
    const char *mark =
        vp_starts_with(symbol, "__") && islower((unsigned char)symbol[2]) ? strstr(symbol, "_MOD_") : NULL;
    if (mark)
        vp_buffer_printf(out, "%.*s::%s", (int)(mark - symbol - 2), symbol + 2, mark + strlen("_MOD_"));
    return mark && mark[strlen("_MOD_")];
}

/* Free Pascal's UNIT_$$_ROUTINE$PARAMETERS, or UNIT$_$CLASS_$__$$_METHOD$PARAMETERS. A program's name follows
 * "P$". A nested routine has the outer one, with its parameters, in the place of the class. */
bool vp_demangle_pascal(const char *symbol, struct vp_buffer *out)
{
    const char *mark = strstr(symbol, "_$$_"), *at = symbol + (vp_starts_with(symbol, "P$") ? 2 : 0);
    if (!mark || mark <= at || !is_upper(*symbol))
        return false;
    while (at && at < mark) {
        const char *end = strchr(at, '$');
        bool of_class = end[-1] == '_';
        size_t length = (size_t)(end - at) - (of_class && end > at);
        if (length > 0)
            vp_buffer_printf(out, "%.*s.", (int)length, at);
        at = vp_starts_with(end, "$_$") ? end + 3 : of_class && end[1] == '_' ? end + 2 : NULL;
    }
    at = mark + strlen("_$$_");
    at += *at == '$'; /* as the compiler's own have */
    vp_buffer_put(out, at, strcspn(at, "$"));
    return *at && *at != '$';
}

/* GCC's _i_Class_Category_selector, or _c_ for a method of the class. Each colon is an underscore too. */
bool vp_demangle_objective_c(const char *symbol, struct vp_buffer *out)
{
    if ((!vp_starts_with(symbol, "_i_") && !vp_starts_with(symbol, "_c_")) || !is_upper(symbol[3]))
        return false;
    const char *owner = symbol + 3, *category = strchr(owner, '_'),
               *selector = category ? strchr(category + 1, '_') : NULL;
    if (!selector || !selector[1])
        return false;
    vp_buffer_printf(out, "%c[%.*s", symbol[1] == 'i' ? '-' : '+', (int)(category - owner), owner);
    if (selector > category + 1)
        vp_buffer_printf(out, "(%.*s)", (int)(selector - category - 1), category + 1);
    vp_buffer_put(out, " ", 1);
    const char *first_letter = selector + strspn(selector, "_");
    for (const char *at = selector + 1; *at; at++)
        vp_buffer_put(out, *at == '_' && at > first_letter && vp_ends_with(at, "_") ? ":" : at, 1);
    vp_buffer_put(out, "]", 1);
    return true;
}

/* GHC's Z-encoding. */
static bool put_z_decoded(struct vp_buffer *out, const char *at, const char *end)
{
    static const char codes[] = "ZLZRZMZNZCZZzzzazbzczdzezgzhzizlzmznzpzqzrzsztzuzv";
    static const char meanings[] = "()[]:Zz&|^$=>#.<-!+'\\/*_%";
    while (at < end) {
        size_t number = 0, digits = strspn(at + 1, DIGITS "abcdef");
        if (*at != 'z' && *at != 'Z') {
            vp_buffer_put(out, at++, 1);
        } else if (*at == 'z' && isdigit((unsigned char)at[1])) {
            if (at[1 + digits] != 'U' || !put_character(out, at + 1, digits, false))
                return false;
            at += digits + 2;
        } else {
            while (meanings[number] && strncmp(codes + 2 * number, at, 2) != 0)
                number++;
            if (!meanings[number])
                return false;
            vp_buffer_put(out, &meanings[number], 1);
            at += 2;
        }
    }
    return true;
}

/* package_Module_function_info, or without the package. No part has an underscore of its own. */
bool vp_demangle_haskell(const char *symbol, struct vp_buffer *out)
{
    const char *end = strrchr(symbol, '_');
    if (!end || (strcmp(end, "_info") != 0 && strcmp(end, "_slow") != 0) || vp_starts_with(symbol, "stg_"))
        return false;
    const char *name = memrchr(symbol, '_', (size_t)(end - symbol));
    const char *before = name ? memrchr(symbol, '_', (size_t)(name - symbol)) : NULL;
    const char *module = before ? before + 1 : symbol;
    if (!name || name + 1 == end || !is_upper(*module) || (before && strchr(symbol, '_') != before) ||
        !put_z_decoded(out, module, name))
        return false;
    vp_buffer_put(out, ".", 1);
    return put_z_decoded(out, name + 1, end);
}

/* An underscore escapes what an assembler would not take. C's names have no dot, or end in a number after it.
 */
bool vp_demangle_gccgo(const char *symbol, struct vp_buffer *out)
{
    static const char codes[] = "_0123456789abc", meanings[] = "_./*,{}[]()\" ;";
    if (!strchr(symbol, '.') || !strchr(symbol, '_') || *symbol == '_')
        return false;
    for (const char *at = symbol; *at; at++) {
        const char *code = *at == '_' && at[1] ? strchr(codes, at[1]) : NULL;
        size_t digits = at[1] == 'x' ? 2 : at[1] == 'u' ? 4 : at[1] == 'U' ? 8 : 0;
        if (*at != '_')
            vp_buffer_put(out, at, 1);
        else if (code)
            vp_buffer_put(out, &meanings[code - codes], 1);
        else if (digits == 0 || !put_character(out, at + 2, digits, digits == 2))
            return false;
        at += *at != '_' ? 0 : code ? 1 : 1 + digits;
    }
    return true;
}
