/* cfi_entry.h: one FDE with its CIE, from .eh_frame or .debug_frame, and the rule that it gives. */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "unwind/arch.h"
#include "unwind/rule.h"

struct vp_cie {
    uint64_t code_alignment, return_column;
    int64_t data_alignment;
    uint8_t pointer_encoding;
    bool has_augmentation_data, signal_frame;
    struct vp_cursor program;
};

struct vp_fde {
    uint64_t start, size;
    struct vp_cursor program;
};

/* A pointer in one of the DW_EH_PE encodings. `base` is the address of the cursor's first byte. */
uint64_t vp_cfi_pointer(struct vp_cursor *c, uint8_t encoding, unsigned word, uint64_t base);

/* Each is given what follows the entry's length and id, and borrows it. */
bool vp_cie_parse(struct vp_cursor body, unsigned word, struct vp_cie *out);
bool vp_fde_parse(struct vp_cursor body, uint64_t body_address, const struct vp_cie *cie, unsigned word,
                  struct vp_fde *out);

/* Runs both programs as far as `address`. Every byte of *rule is set, and the expressions that it refers
 * to replace the content of *expressions; rule->expressions is left NULL. */
bool vp_fde_rule(const struct vp_arch *arch, const struct vp_cie *cie, const struct vp_fde *fde,
                 uint64_t address, struct vp_rule *rule, struct vp_buffer *expressions);
