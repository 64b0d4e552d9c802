/* import.h: turns another tool's file into a profile, through the recorder's own unwinder and namer. */
#pragma once

#include "source/importer.h"
#include "store/writer.h"

struct vp_import_options {
    const struct vp_search *search;
    const char *kallsyms, *guest_kallsyms;    /* their text, or NULL */
    void (*show)(const struct vp_note *note); /* is told the notes too, unless it is NULL */
};

struct vp_import_totals {
    uint64_t samples;
    bool incomplete;
};

/* Looks at the start of a feed that is not a profile. If no importer takes it, says what it is instead. */
const struct vp_importer *vp_importer_for(struct vp_feed *feed, struct vp_err *err);
/* Writes the whole profile. One made from a cut file is left unfinished, with a note. */
bool vp_import(const struct vp_importer *importer, struct vp_feed *feed,
               const struct vp_import_options *options, struct vp_writer *writer,
               struct vp_import_totals *totals, struct vp_err *err) VP_MUST_USE;
