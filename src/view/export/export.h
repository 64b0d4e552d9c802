/* export.h: a profile in other tools' formats. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/select.h"

void vp_export_folded(FILE *out, const struct vp_selection *selection);
