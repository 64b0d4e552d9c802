#include "daemon/config.h"

#include <ctype.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r"

struct vp_config_line vp_config_split(char *line)
{
    line += strspn(line, BLANKS);
    char *end = line + (*line == '#' ? 0 : strlen(line));
    while (end > line && strchr(BLANKS, end[-1]))
        end--;
    *end = 0;
    if (!*line)
        return (struct vp_config_line){"", NULL};
    char *name_end = line + 1 + strcspn(line + 1, BLANKS "=");
    if (!*name_end)
        return (struct vp_config_line){line, NULL};
    char *value = name_end + strspn(name_end, BLANKS);
    value += *value == '=';
    value += strspn(value, BLANKS);
    *name_end = 0;
    if (end - value >= 2 && *value == '"' && end[-1] == '"') {
        value++;
        end[-1] = 0;
    }
    return (struct vp_config_line){line, value};
}

/* NULL unless the text begins with a plain decimal number. */
static const char *after_number(const char *text, double *out)
{
    char *end;
    *out = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

bool vp_parse_size(const char *text, uint64_t *out)
{
    static const char prefixes[] = "KMGT";
    double value;
    const char *unit = after_number(text, &value);
    if (!unit)
        return false;
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    unit += prefix != NULL;
    bool decimal = strcasecmp(unit, "B") == 0;
    if (*unit && !decimal && !(prefix && strcasecmp(unit, "iB") == 0))
        return false;
    for (ptrdiff_t power = prefix ? prefix - prefixes + 1 : 0; power > 0; power--)
        value *= decimal ? 1000 : 1024;
    *out = value < 9e18 ? (uint64_t)value : 0;
    return value < 9e18;
}

bool vp_parse_percent(const char *text, double *out)
{
    const char *unit = after_number(text, out);
    *out /= 100;
    return unit && (!*unit || strcmp(unit, "%") == 0) && *out > 0 && *out <= 10000;
}
