#include <stdlib.h>
#include <string.h>

#include "perfabi/bpf.h"

#define RELEASE(major, minor, patch) ((major)*1000000ul + (minor)*1000ul + (patch))

/* From 5.19, the check of a copy from user memory takes a lock that the interrupted code may hold, until
 * "mm: Fix copy_from_user_nofault()". Debian gives the true release in the version. */
bool vp_bpf_reads_can_deadlock(const char *release, const char *version)
{
    const char *debian = strstr(version, "Debian "), *text = debian ? debian + strlen("Debian ") : release;
    unsigned long number = 0;
    for (int part = 0; part < 3; part++) {
        char *end = NULL;
        number = number * 1000 + (text ? strtoul(text, &end, 10) : 0);
        text = end && *end == '.' ? end + 1 : NULL;
    }
    return (number >= RELEASE(5, 19, 0) && number < RELEASE(6, 1, 36)) ||
           (number >= RELEASE(6, 2, 0) && number < RELEASE(6, 3, 10));
}
