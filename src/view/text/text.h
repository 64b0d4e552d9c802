/* text.h: the views that print a profile as text or JSON. The caller checks the stream for errors. */
#pragma once

#include <stdio.h>

#include "query/account.h"
#include "query/exits.h"
#include "query/table.h"
#include "query/waits.h"
#include "query/wall_time.h"

struct vp_report_style {
    uint64_t limit; /* rows for each machine; 0: all */
    bool colour;
};

/* One section for each machine, if there are several; the table must then have the machine among its keys. */
void vp_print_report(FILE *out, const struct vp_selection *selection, const struct vp_table *table,
                     struct vp_report_style style);
void vp_print_report_json(FILE *out, const struct vp_selection *selection, const struct vp_table *table);
/* The parts of a report that come before its sections. */
void vp_print_load(FILE *out, const struct vp_selection *selection, uint64_t limit);
void vp_print_waiting(FILE *out, const struct vp_selection *selection, uint64_t limit);
void vp_print_exits(FILE *out, const struct vp_profile *profile, const struct vp_exit_table *table,
                    uint64_t limit);
void vp_print_exits_json(FILE *out, const struct vp_profile *profile, const struct vp_exit_table *table);
void vp_print_info(FILE *out, const struct vp_profile *profile, const struct vp_account *account);
void vp_print_info_json(FILE *out, const struct vp_profile *profile, const struct vp_account *account);
/* For a profile that has one sample of each task. */
void vp_print_tasks(FILE *out, const struct vp_selection *selection);
void vp_print_tasks_json(FILE *out, const struct vp_selection *selection);
void vp_print_script(FILE *out, const struct vp_selection *selection);

/* These print whole lines, each after `prefix`, or nothing where all is well. */
void vp_print_incomplete(FILE *out, const char *prefix, const struct vp_profile *profile);
void vp_print_notes(FILE *out, const char *prefix, const struct vp_profile *profile);
void vp_print_why_empty(FILE *out, const char *prefix, const struct vp_profile *profile,
                        const struct vp_account *account);
/* With `all` false, only the few files that matter most. */
void vp_print_wanted(FILE *out, const char *prefix, const struct vp_profile *profile,
                     const struct vp_account *account, bool all);
/* One line, if any part of any machine's ledger is over 1%. */
void vp_print_ledger_warning(FILE *out, const char *prefix, const struct vp_profile *profile,
                             const struct vp_account *account);
