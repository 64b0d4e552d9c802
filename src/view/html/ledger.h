/* ledger.h: what a profile holds and lacks, as the `Ledger` of page/types.d.ts. */
#pragma once

#include <stdio.h>

#include "query/profile.h"

void vp_write_page_ledger(FILE *out, const struct vp_profile *profile);
