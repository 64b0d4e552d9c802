#include "object/folded_names.h"

#include "base/text.h"
#include "object/demangle/by_file.h"

#define OPENING " [one of "
#define JOINT ", with "
enum { MAX_COMPARED = 16 };

static bool is_mangled(const char *name)
{
    return vp_starts_with(name, "_Z") || vp_starts_with(name, "_R") || vp_starts_with(name, "_D");
}

/* A symbol table does not tell an alias from a function that was folded. But C libraries make their aliases
 * weak, or give them names that are reserved, and a label has no size. */
static bool may_be_own_function(const struct vp_symbol *symbol)
{
    return !symbol->open && (is_mangled(symbol->name) || (symbol->name[0] != '_' && symbol->rank != 1));
}

/* Without what compilers append to a copy, as in f.localalias and f.isra.0, or libraries to a variant: f64.
 */
static size_t stem_length(const char *name)
{
    const char *dot = strchr(name, '.');
    bool is_suffix =
        dot && (vp_starts_with(dot, ".localalias") || strchr("0123456789", name[strlen(name) - 1]));
    size_t length = is_suffix ? (size_t)(dot - name) : strlen(name);
    return length > 2 && memcmp(name + length - 2, "64", 2) == 0 ? length - 2 : length;
}

/* As malloc and je_malloc are, or the complete and the base constructor of a C++ class. */
static bool are_aliases(const char *a, const char *b)
{
    size_t a_length = stem_length(a), b_length = stem_length(b), common = VP_MIN(a_length, b_length);
    if (memcmp(a + a_length - common, b + b_length - common, common) == 0)
        return true;
    size_t same = 0;
    while (same < common && a[same] == b[same])
        same++;
    return is_mangled(a) && a_length == b_length && same > 0 && strchr("CD", a[same - 1]) &&
           memcmp(a + same + 1, b + same + 1, common - same - 1) == 0;
}

char *vp_folded_name(const struct vp_symbols *symbols, const struct vp_symbol *symbol, unsigned languages)
{
    const char *names[MAX_COMPARED] = {symbol->name}, *other = NULL;
    size_t count = 1;
    for (size_t i = vp_vec_upper_bound(&symbols->aliases, symbol->address);
         may_be_own_function(symbol) && i-- > 0 && symbols->aliases.at[i].address == symbol->address;) {
        const struct vp_symbol *alias = &symbols->aliases.at[i];
        bool is_new = may_be_own_function(alias) && alias->size == symbol->size;
        for (size_t known = 0; is_new && known < VP_MIN(count, (size_t)MAX_COMPARED); known++)
            is_new = !are_aliases(names[known], alias->name);
        if (is_new && count++ < MAX_COMPARED)
            names[count - 1] = alias->name;
        if (is_new && (!other || strcmp(alias->name, other) < 0))
            other = alias->name;
    }
    if (!other)
        return NULL;
    VP_FREED char *first = vp_demangle_as(symbol->name, languages),
                  *second = vp_demangle_as(other, languages);
    return vp_format("%s" OPENING "%zu" JOINT "%s]", first ? first : symbol->name, count,
                     second ? second : other);
}

struct vp_folded_name vp_folded_name_split(const char *name)
{
    const char *opening = vp_ends_with(name, "]") ? strstr(name, OPENING) : NULL;
    const char *joint = opening ? strstr(opening, JOINT) : NULL;
    if (!joint)
        return (struct vp_folded_name){.length = strlen(name)};
    return (struct vp_folded_name){(size_t)(opening - name), joint + strlen(JOINT),
                                   strlen(joint) - strlen(JOINT) - 1};
}
