#include "object/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

#include "base/text.h"

/* Back references let a short name stand for an enormous one. */
enum { LONGEST_RESULT = 64 << 10 };

struct output {
    struct vp_buffer text;
    jmp_buf too_long;
};

static void append(const char *piece, size_t length, void *context)
{
    struct output *out = context;
    if (out->text.count + length > LONGEST_RESULT)
        longjmp(out->too_long, 1);
    vp_buffer_put(&out->text, piece, length);
}

/* Rust first: its legacy names are valid C++ names too. */
static bool demangle_into(struct output *out, const char *symbol)
{
    if (setjmp(out->too_long))
        return false;
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, append, out))
        return true;
    out->text.count = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, append, out);
}

char *vp_demangle(const char *symbol)
{
    if (!vp_starts_with(symbol, "_Z") && !vp_starts_with(symbol, "_R"))
        return NULL;
    /* "@plt" and symbol versions are no part of the mangling. */
    VP_FREED char *bare = vp_strdup(symbol);
    *strchrnul(bare, '@') = 0;
    struct output out = {0};
    char *name = NULL;
    if (demangle_into(&out, bare))
        name = vp_format("%s%s", vp_buffer_text(&out.text), symbol + strlen(bare));
    vp_buffer_free(&out.text);
    return name;
}
