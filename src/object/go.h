/* go.h: the table of functions that Go's runtime needs for itself, and that stripping therefore leaves: names
 * and frame sizes. Addresses are link-time addresses. */
#pragma once

#include "object/symbols.h"
#include "unwind/rule.h"

struct vp_go_table;

/* NULL if the file has none. */
struct vp_go_table *vp_go_open(const struct vp_elf *elf);
void vp_go_free(struct vp_go_table *go);

void vp_go_add_symbols(const struct vp_go_table *go, struct vp_symbols *symbols);
/* Valid until the next call; NULL outside Go's code. */
const struct vp_rule *vp_go_rule(struct vp_go_table *go, uint64_t address);
