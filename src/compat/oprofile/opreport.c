/* opreport: its options, and the choice of a layout. */
#include <string.h>

#include "compat/oprofile/report.h"

static int take_orders(struct op_layout *layout, const char *list)
{
    static const char *const names[OP_ORDERS] = {"sample", "image", "app-name", "symbol", "debug", "vma"};
    VP_FREED char *copy = vp_strdup(list);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        enum op_order order = OP_SORT_SAMPLE;
        while (order < OP_ORDERS && strcmp(word, names[order]) != 0)
            order++;
        if (order == OP_ORDERS || layout->order_count == OP_ORDERS)
            return op_error("unknown sort option: %s", word);
        layout->orders[layout->order_count++] = order;
    }
    return -1;
}

static bool sorts_by(const struct op_layout *layout, enum op_order order)
{
    for (size_t i = 0; i < layout->order_count; i++)
        if (layout->orders[i] == order)
            return true;
    return false;
}

static const char *conflict(const struct op_layout *layout, const struct op_options *options)
{
    bool needs_symbols = layout->debug_info || layout->addresses || layout->accumulated ||
                         options->include_symbols.count || options->exclude_symbols.count ||
                         sorts_by(layout, OP_SORT_VMA) || options->is_diff;
    if (needs_symbols && !layout->symbols)
        return "-g, -w, -a, -i, -e, --sort=vma and differential profiles are meaningless without --symbols";
    if (layout->callgraph && layout->details)
        return "--callgraph is incompatible with --details";
    if (options->is_diff && (layout->callgraph || layout->details || layout->xml))
        return "differential profiles are incompatible with --callgraph, --details and --xml";
    if (layout->xml && (layout->accumulated || layout->global_percent))
        return "--accumulated and --global-percent are incompatible with --xml";
    return layout->symbols && layout->global_percent && !layout->details && !layout->callgraph
               ? "--global-percent is meaningless with --symbols and without --details or --callgraph"
               : NULL;
}

static int parse(struct op_layout *layout, struct op_options *options, const char **output, int argc,
                 char **argv)
{
    static const struct option known[] = {OP_SHARED_OPTIONS,
                                          OP_SYMBOL_OPTIONS,
                                          {"symbols", 0, 0, 'l'},
                                          {"details", 0, 0, 'd'},
                                          {"callgraph", 0, 0, 'c'},
                                          {"debug-info", 0, 0, 'g'},
                                          {"show-address", 0, 0, 'w'},
                                          {"long-filenames", 0, 0, 'f'},
                                          {"accumulated", 0, 0, 'a'},
                                          {"no-header", 0, 0, 'n'},
                                          {"global-percent", 0, 0, '%'},
                                          {"xml", 0, 0, 'X'},
                                          {"reverse-sort", 0, 0, 'r'},
                                          {"output-file", 1, 0, 'o'},
                                          {"sort", 1, 0, 's'},
                                          {0}};
    static const char letters[] = "ldcgwfan%Xr";
    bool *const flags[] = {&layout->symbols,     &layout->details,   &layout->callgraph,
                           &layout->debug_info,  &layout->addresses, &layout->long_names,
                           &layout->accumulated, &layout->no_header, &layout->global_percent,
                           &layout->xml,         &layout->reverse};
    int status = -1;
    for (int letter; status < 0 &&
                     (letter = op_next_option(
                          argc, argv, OP_SHARED_LETTERS OP_SYMBOL_LETTERS "ldcgwfan%Xro:s:", known)) != -1;) {
        const char *flag = letter < OP_OPTION_SESSION_DIR ? strchr(letters, letter) : NULL;
        if (flag)
            *flags[flag - letters] = true;
        else if (letter == 'o')
            *output = optarg;
        else
            status = letter == 's' ? take_orders(layout, optarg) : op_take_option(options, letter);
    }
    layout->symbols |= layout->details || layout->callgraph || layout->xml;
    layout->addresses |= layout->details;
    layout->threshold = options->threshold;
    if (status >= 0 || (status = op_take_specification(options, argv + optind, true)) >= 0)
        return status;
    return conflict(layout, options) ? op_error("%s", conflict(layout, options)) : -1;
}

static bool build(struct op_model *model, const struct op_layout *layout, const struct op_options *options,
                  size_t side)
{
    struct vp_err err;
    if (!op_model_build(model, options, &options->specs[side],
                        (struct op_wishes){layout->callgraph, layout->xml}, &err))
        return !op_print_error(&err);
    bool with_lines = layout->debug_info || sorts_by(layout, OP_SORT_DEBUG);
    if (with_lines || layout->addresses || layout->xml || sorts_by(layout, OP_SORT_VMA))
        op_model_locate(model, with_lines);
    op_sort_symbols(model, layout);
    return true;
}

int op_report_main(int argc, char **argv)
{
    static struct op_options options;
    static struct op_model old, model;
    struct op_layout layout = {.out = stdout};
    const char *output = NULL;
    int status = parse(&layout, &options, &output, argc, argv);
    if (status >= 0)
        return status;
    if ((options.is_diff && !build(&old, &layout, &options, 0)) ||
        !build(&model, &layout, &options, options.is_diff))
        return 1;
    if (options.is_diff && (old.classes.count != model.classes.count || old.axis != model.axis))
        return op_error(
            "profile classes are incompatible: %zu pairs of columns against %zu; add --merge=all, or event:",
            old.classes.count, model.classes.count);
    struct vp_output file = {.fd = -1};
    struct vp_err err;
    if (output && !vp_output_open(&file, output, (struct vp_output_style){0666, .whole = true}, &err))
        return op_error("Couldn't open \"%s\" for writing: %s", output, err.cause);
    if (output)
        layout.out = vp_output_stream(&file);
    if (!layout.no_header && !layout.xml)
        op_print_header(layout.out, &model, "");
    if (layout.xml)
        op_print_xml(&model, &layout, &options);
    else if (options.is_diff)
        op_print_diff(&old, &model, &layout);
    else
        (layout.callgraph ? op_print_callgraph
         : layout.symbols ? op_print_symbols
                          : op_print_summary)(&model, &layout);
    return vp_output_close(&file, &err) ? 0 : op_print_error(&err);
}
