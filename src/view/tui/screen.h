/* screen.h: one step of the way down from machines to instructions, and the rows that it has in a profile. */
#pragma once

#include "query/table.h"

enum vp_screen_kind {
    VP_SCREEN_OVERVIEW,
    VP_SCREEN_PROCESSES,
    VP_SCREEN_FUNCTIONS,
    VP_SCREEN_FUNCTION,
    VP_SCREEN_TEXT
};

/* What a screen or a row is about. Each is a label, or NULL for any. */
struct vp_subject {
    const char *machine, *process, *image, *symbol;
};

enum vp_row_kind {
    VP_ROW_HEADING,
    VP_ROW_ACCOUNT, /* under a guest's bar; the cursor passes over it */
    VP_ROW_MACHINE,
    VP_ROW_PROCESS,
    VP_ROW_FUNCTION,
    VP_ROW_NEIGHBOUR,
    VP_ROW_TEXT
};

struct vp_screen_row {
    enum vp_row_kind kind;
    const char *text;
    struct vp_subject subject;
    uint32_t machine;
    double self, total; /* a neighbour has its samples in both */
    double rank;
};

/* A machine's selected samples. */
struct vp_load {
    double by_mode[VP_MODE_COUNT], samples;
    double capacity;           /* the samples that it would have with every CPU busy throughout */
    double seconds_per_sample; /* 0 if its event does not tell time */
};

/* Its strings are its own, so it outlives a profile. */
struct vp_screen {
    enum vp_screen_kind kind;
    struct vp_subject subject;
    const char *title;
    char filter[64];
    char *text; /* of a text screen, which it owns */
    size_t cursor, top, left;
    VP_VEC(struct vp_screen_row) rows;
    struct vp_load *loads; /* by machine */
    struct vp_intern strings;
};

struct vp_screen *vp_screen_new(enum vp_screen_kind kind, const char *title,
                                const struct vp_subject *subject);
/* Makes the rows anew. The cursor stays with its row, unless it is at the top. */
void vp_screen_fill(struct vp_screen *screen, struct vp_labels *labels, const struct vp_filter *filter,
                    bool by_total);
/* The samples that pass the filter and are about the subject; with its function, that one's frames alone. */
struct vp_selection vp_select_subject(struct vp_labels *labels, const struct vp_filter *filter,
                                      const struct vp_subject *subject);
/* Moves by that many rows, and on past headings. */
void vp_screen_move(struct vp_screen *screen, ptrdiff_t rows);
void vp_screen_free(struct vp_screen *screen);
