#include "compat/oprofile/xml.h"

#include "base/text.h"

void op_xml_attribute(FILE *out, const char *name, const char *value)
{
    VP_FREED char *safe = vp_text_printable(value);
    fprintf(out, " %s=\"", name);
    for (const char *at = safe; *at; at++) {
        const char *entity = *at == '<'   ? "&lt;"
                             : *at == '>' ? "&gt;"
                             : *at == '&' ? "&amp;"
                             : *at == '"' ? "&quot;"
                                          : NULL;
        /* U+FFFE and U+FFFF are valid UTF-8, and not valid XML. */
        if (vp_starts_with(at, "\xef\xbf\xbe") || vp_starts_with(at, "\xef\xbf\xbf")) {
            entity = "&#xfffd;";
            at += 2;
        }
        entity ? fputs(entity, out) : fputc(*at, out);
    }
    fputc('"', out);
}
