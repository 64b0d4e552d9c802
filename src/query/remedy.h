/* remedy.h: the remedy for a cause in the ledger, as it applies to one machine of a profile. */
#pragma once

#include "query/account.h"

/* `counts` are the machine's. NULL only for a cause that is no fault. */
const char *vp_remedy(const struct vp_machine *machine, const struct vp_counts *counts, enum vp_part part,
                      unsigned cause);
/* For a stack of `virtprof stacks`, which has few of record's options. */
const char *vp_listed_stack_remedy(const struct vp_machine *machine, unsigned end);
