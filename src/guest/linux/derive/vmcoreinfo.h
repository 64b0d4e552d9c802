/* vmcoreinfo.h: the lines of KEY=VALUE that a kernel writes for those who read its crash dumps. */
#pragma once

#include "stream/sample.h"

/* `key` is such as "SIZE(page)". A symbol's value is hexadecimal, and any other is written as in C. */
bool vp_vmcoreinfo_number(const char *text, const char *key, uint64_t *out);
bool vp_vmcoreinfo_build_id(const char *text, struct vp_build_id *out);
