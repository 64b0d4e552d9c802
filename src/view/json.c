#include "view/json.h"

#include <jansson.h>
#include <string.h>

#include "base/memory.h"

static void *allocate(size_t size)
{
    return vp_realloc(NULL, size, 1);
}

/* Left to itself, jansson leaves out what it cannot allocate. */
__attribute__((constructor)) static void check_allocations(void)
{
    json_set_alloc_funcs(allocate, free);
}

void vp_json_text(FILE *out, const char *before, const char *label)
{
    fprintf(out, "%s\"", before);
    for (; *label; label++) {
        if ((unsigned char)*label < ' ' || strchr("\"\\<", *label))
            fprintf(out, "\\u%04x", *label);
        else
            putc_unlocked(*label, out);
    }
    fputc('"', out);
}

void vp_json_worth(FILE *out, const char *before, double worth)
{
    fprintf(out, worth < 1e9 ? "%s%.9g" : "%s%.0f", before, worth);
}
