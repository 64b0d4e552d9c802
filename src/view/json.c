#include "view/json.h"

#include <string.h>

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
