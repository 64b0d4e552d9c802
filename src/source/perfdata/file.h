/* file.h: one file's records, with those that are compressed expanded. Set `feed` and `end` in a zeroed
 * struct. */
#pragma once

#include <zstd.h>

#include "source/perfdata/convert.h"
#include "source/perfdata/order.h"

struct vp_perfdata_file {
    struct vp_feed *feed;
    uint64_t end;       /* the offset after its records; UINT64_MAX if that is the end of the input */
    bool among_several; /* so its rounds say nothing of the others' records */

    uint64_t time;     /* of its newest record */
    const char *fault; /* what is wrong at the feed's offset: "cut short" or "damaged" */
    bool ended, has_trace;
    ZSTD_DCtx *decompressor;
    struct vp_buffer expanded; /* a record may run from one compressed record into the next */
};

/* Reads until its time has passed `until`, or it has ended. */
void vp_perfdata_file_read(struct vp_perfdata_file *file, uint64_t until, struct vp_perfdata *perfdata,
                           struct vp_record_order *order);
void vp_perfdata_file_free(struct vp_perfdata_file *file);
