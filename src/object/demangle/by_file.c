#include "object/demangle/by_file.h"

#include <libiberty/demangle.h>

#include "base/text.h"
#include "object/demangle/schemes.h"

unsigned vp_language_shown_by(const char *symbol)
{
    if (vp_starts_with(symbol, "_ada_") || vp_starts_with(symbol, "__gnat_") || strstr(symbol, "___elab"))
        return VP_LANGUAGE_ADA;
    if (vp_ends_with(symbol, "_info") &&
        (vp_starts_with(symbol, "stg_") || vp_starts_with(symbol, "ZCMain_") || strstr(symbol, "_zdw") ||
         strstr(symbol, "_zdf")))
        return VP_LANGUAGE_HASKELL;
    return strcmp(symbol, "__go_init_main") == 0 || vp_ends_with(symbol, "..import") ? VP_LANGUAGE_GCCGO : 0;
}

/* libiberty puts what it cannot decode in angle brackets. It sizes its result for names that a compiler
 * makes, in which only the last part can grow. */
static char *demangle_ada(const char *symbol)
{
    const char *upper = strpbrk(symbol, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    bool may_overflow = upper && strstr(upper, "__") && (strchr(symbol, 'S') || strchr(symbol, 'D'));
    if (may_overflow || (!strstr(symbol, "__") && !vp_starts_with(symbol, "_ada_")))
        return NULL;
    char *name = ada_demangle(symbol, DMGL_NO_OPTS);
    if (name[0] != '<')
        return name;
    free(name);
    return NULL;
}

char *vp_demangle_as(const char *symbol, unsigned languages)
{
    struct vp_buffer out = {0};
    if ((languages & VP_LANGUAGE_HASKELL) && vp_demangle_haskell(symbol, &out))
        return vp_buffer_text(&out);
    out.count = 0;
    if ((languages & VP_LANGUAGE_GCCGO) && vp_demangle_gccgo(symbol, &out))
        return vp_buffer_text(&out);
    vp_buffer_free(&out);
    return languages & VP_LANGUAGE_ADA ? demangle_ada(symbol) : NULL;
}
