/* report.h: opreport's layouts. */
#pragma once

#include "compat/oprofile/model.h"

enum op_order {
    OP_SORT_SAMPLE,
    OP_SORT_IMAGE,
    OP_SORT_APPLICATION,
    OP_SORT_SYMBOL,
    OP_SORT_DEBUG,
    OP_SORT_VMA,
    OP_ORDERS
};

struct op_layout {
    FILE *out;
    bool symbols, details, callgraph, debug_info, addresses, long_names, accumulated, no_header,
        global_percent, xml, reverse;
    double threshold;
    enum op_order orders[OP_ORDERS]; /* the rest follow in their own order */
    size_t order_count;
};

/* Seven columns wide. Valid until the next call. */
const char *op_percent(uint64_t count, uint64_t total);
/* Each line starts with `prefix`. */
void op_print_header(FILE *out, const struct op_model *model, const char *prefix);
void op_sort_symbols(struct op_model *model, const struct op_layout *layout);

void op_print_summary(const struct op_model *model, const struct op_layout *layout);
void op_print_symbols(const struct op_model *model, const struct op_layout *layout);
void op_print_callgraph(const struct op_model *model, const struct op_layout *layout);
/* The models have the same number of classes. */
void op_print_diff(const struct op_model *old, const struct op_model *now, const struct op_layout *layout);
void op_print_xml(struct op_model *model, const struct op_layout *layout, const struct op_options *options);
