#include "daemon/config.h"

#include <stdlib.h>
#include <string.h>

bool vp_parse_percent(const char *text, double *out)
{
    char *end;
    *out = strtod(text, &end) / 100;
    const char *unit = end + strspn(end, " ");
    return end == text + strspn(text, "0123456789.") && (!*unit || strcmp(unit, "%") == 0) && *out > 0 &&
           *out <= 10000;
}
