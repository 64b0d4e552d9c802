/* model.h: the query layer's tally, laid out as OProfile has it: counts by class, application, image, symbol
 * and address, and single calls. Strings are labels, so equal ones have equal pointers. It must not move. */
#pragma once

#include "compat/oprofile/events.h"
#include "compat/oprofile/spec.h"

#define OP_ALL UINT32_MAX

/* A pair of columns. */
struct op_class {
    const char *event;
    uint64_t count;
    uint32_t mask, cpu, tgid, tid;
    uint64_t total;
};

enum op_axis { OP_BY_EVENT, OP_BY_CPU, OP_BY_TGID, OP_BY_TID };

struct op_address {
    uint64_t address; /* as the profile has it; they are in this order */
    uint32_t frame;
    uint64_t *counts; /* by class */
};

struct op_arc {
    struct op_symbol *other;
    uint32_t caller_frame, callee_frame;
    uint64_t *counts;
};

typedef VP_VEC(struct op_arc) op_arcs;

struct op_symbol {
    const char *application, *image, *name;
    uint32_t frame; /* any of its own */
    uint64_t *counts;
    VP_VEC(struct op_address) addresses;
    op_arcs callers, callees;
    /* Set by op_model_locate. */
    uint64_t vma, to_vma; /* the latter is added to an address */
    const char *file;
    uint32_t line;
    uint32_t number; /* the caller's own */
};

typedef VP_VEC(struct op_symbol *) op_symbols;

struct op_model {
    struct op_samples samples;
    VP_VEC(struct op_class) classes;
    enum op_axis axis;
    op_symbols symbols; /* with those that have calls alone */
    struct vp_arena arena;
    bool *contexts;                /* which of the profile's are selected */
    struct vp_profile_line *lines; /* by frame */
    struct vp_map path_origins;    /* by the address of a line's file: who has named it */
};

struct op_wishes {
    bool arcs, several_axes;
};

/* Fills a zeroed model, which lasts as long as the program. */
bool op_model_build(struct op_model *model, const struct op_options *options, const struct op_spec *spec,
                    struct op_wishes wishes, struct vp_err *err) VP_MUST_USE;
/* Reads the binaries, for addresses as linked and, if asked, for source lines. */
void op_model_locate(struct op_model *model, bool with_lines);
/* Is the file of one of its lines named only by DWARF that was copied from a guest? */
bool op_path_is_from_guest(const struct op_model *model, const char *path);
uint64_t op_sum(const struct op_model *model, const uint64_t *counts);
/* Does it have samples, and in any class at least that percentage? */
bool op_reaches(const struct op_model *model, const uint64_t *counts, double threshold);
