#include "source/kvm/guests.h"

#include <string.h>

bool vp_kernel_note_field(const char *text, const char *key, int base, uint64_t *out)
{
    const char *at = strstr(text, key);
    char *end = NULL;
    *out = at ? strtoull(at + strlen(key), &end, base) : 0; /* a minus sign wraps around, as it should */
    return end && *end == '\n' && end != at + strlen(key);
}
