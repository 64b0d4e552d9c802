#include "object/demangle/demangle.h"

#include <ctype.h>
#include <dlfcn.h>
#include <libiberty/demangle.h>
#include <setjmp.h>

#include "base/text.h"
#include "object/demangle/schemes.h"
#include "object/folded_names.h"

/* Back references let a short name stand for an enormous one. */
enum { LONGEST_RESULT = 64 << 10, LONGEST_D_NAME = 4096, MAX_D_WORK = 1 << 22 };

struct output {
    struct vp_buffer *text;
    jmp_buf too_long;
};

static void append(const char *piece, size_t length, void *context)
{
    struct output *out = context;
    if (out->text->count + length > LONGEST_RESULT)
        longjmp(out->too_long, 1);
    vp_buffer_put(out->text, piece, length);
}

/* Rust first: its legacy names are valid C++ names too. */
static bool demangle_rust_or_cxx(const char *symbol, struct vp_buffer *text)
{
    struct output out = {.text = text};
    if (!vp_starts_with(symbol, "_Z") && !vp_starts_with(symbol, "_R"))
        return false;
    if (setjmp(out.too_long))
        return false;
    if (rust_demangle_callback(symbol, DMGL_NO_OPTS, append, &out))
        return true;
    text->count = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, append, &out);
}

/* libiberty cannot be stopped within a D name, so its work is bounded beforehand. A back reference is a Q and
 * a distance in letters, and stands at most for all that lies in between; or for one name, if that is there.
 */
static bool is_modest_d_name(const char *symbol)
{
    size_t length = strlen(symbol);
    if (length > LONGEST_D_NAME)
        return false;
    VP_FREED uint64_t *work = vp_alloc(length + 1, sizeof *work); /* up to each place */
    for (size_t i = 0; i < length && work[i] <= MAX_D_WORK; i++) {
        size_t distance = 0, at = i + 1;
        for (; symbol[i] == 'Q' && isupper((unsigned char)symbol[at]) && distance <= i; at++)
            distance = (distance + (size_t)(symbol[at] - 'A')) * 26;
        distance = symbol[i] == 'Q' && islower((unsigned char)symbol[at])
                       ? distance + (size_t)(symbol[at] - 'a')
                       : 0;
        bool is_type = distance <= i && !isdigit((unsigned char)symbol[i - distance]);
        work[i + 1] = work[i] + 1 + (is_type ? work[i] - work[i - distance] : 0);
    }
    return work[length] > 0 && work[length] <= MAX_D_WORK;
}

/* Takes off the parameters, and whatever follows them. */
static void put_without_parameters(struct vp_buffer *out, const char *name)
{
    const char *end = strrchr(name, ')');
    if (end && strchr(end, '.'))
        end = NULL;
    for (size_t depth = 0; end && end > name; end--)
        if ((depth += (size_t)((*end == ')') - (*end == '('))) == 0)
            break;
    bool has_parameters = end && end > name && end[-1] != '!';
    vp_buffer_put(out, name, has_parameters ? (size_t)(end - name) : strlen(name));
}

static bool demangle_d(const char *symbol, struct vp_buffer *out)
{
    VP_FREED char *name = vp_starts_with(symbol, "_D") && is_modest_d_name(symbol)
                              ? dlang_demangle(symbol, DMGL_NO_OPTS)
                              : NULL;
    if (name)
        put_without_parameters(out, name);
    return name && out->count <= LONGEST_RESULT;
}

/* Debian keeps it out of the loader's sight. */
static void *open_swift_library(void)
{
    void *library = dlopen("libswiftCore.so", RTLD_LAZY);
    return library ? library : dlopen("/usr/libexec/swift/lib/swift/linux/libswiftCore.so", RTLD_LAZY);
}

/* Its scheme changes with the language, so only its own library can be trusted with it. */
static bool demangle_swift(const char *symbol, struct vp_buffer *out)
{
    static char *(*demangle)(const char *name, size_t length, char *room, size_t *size, uint32_t flags);
    static bool was_sought;
    if (!vp_starts_with(symbol, "$s") && !vp_starts_with(symbol, "$S"))
        return false;
    void *library = was_sought ? NULL : open_swift_library();
    was_sought = true;
    if (library)
        demangle = dlsym(library, "swift_demangle");
    VP_FREED char *name = demangle ? demangle(symbol, strlen(symbol), NULL, NULL, 0) : NULL;
    if (name)
        vp_buffer_put(out, name, strnlen(name, LONGEST_RESULT));
    return name;
}

/* "@plt" and symbol versions are no part of the mangling. */
static bool put_demangled(struct vp_buffer *out, const char *symbol, size_t length)
{
    static bool (*const schemes[])(const char *, struct vp_buffer *) = {
        demangle_rust_or_cxx, demangle_d,         demangle_swift,         vp_demangle_ocaml,
        vp_demangle_fortran,  vp_demangle_pascal, vp_demangle_objective_c};
    size_t bare_length = VP_MIN(length, strcspn(symbol, "@"));
    VP_FREED char *bare = vp_format("%.*s", (int)bare_length, symbol);
    VP_SCOPED(vp_buffer_free) struct vp_buffer name = {0};
    bool found = false;
    for (size_t i = 0; i < VP_COUNT(schemes) && !found; i++) {
        name.count = 0;
        found = schemes[i](bare, &name);
    }
    vp_buffer_put(out, found ? vp_buffer_text(&name) : bare, found ? name.count : bare_length);
    vp_buffer_put(out, symbol + bare_length, length - bare_length);
    return found;
}

char *vp_demangle(const char *symbol)
{
    struct vp_buffer out = {0};
    struct vp_folded_name folded = vp_folded_name_split(symbol);
    bool found = put_demangled(&out, symbol, folded.length);
    if (folded.other) {
        vp_buffer_put(&out, symbol + folded.length, (size_t)(folded.other - symbol) - folded.length);
        found |= put_demangled(&out, folded.other, folded.other_length);
        vp_buffer_put(&out, "]", 1);
    }
    if (found)
        return vp_buffer_text(&out);
    vp_buffer_free(&out);
    return NULL;
}
