/* records.h: checks the records of a profile and hands them on one by one.
 * Every number in what is handed on refers to something defined before it, and the format's limits hold.
 * Definitions are numbered from 1, by kind, in the order in which they are handed on within a segment.
 * Strings live until the callback returns. */
#pragma once

#include "base/cursor.h"
#include "base/memory.h"
#include "stream/sample.h"

struct vp_stored_sample {
    uint64_t time, weight, repeats, inferred, data_address;
    uint32_t machine, cpu, event, task, stack;
    uint8_t mode, end;
    struct vp_wait wait;
};

/* `task` and `frame` are both 0 where there is no site. */
struct vp_stored_exits {
    uint64_t time, count, duration;
    uint32_t machine, task, frame;
    const char *reason;
};

struct vp_record {
    unsigned tag; /* enum vp_tag */
    union {
        struct {
            uint64_t monotonic, realtime;
            const char *command;
        } begin;
        struct {
            uint32_t number;
            struct vp_machine facts;
        } machine;
        struct {
            uint32_t number;
            struct vp_counter facts;
        } counter;
        struct vp_image image; /* its serial is the writer's */
        struct {
            uint32_t image;        /* 0: none */
            struct vp_frame start; /* the frame at offset 0, without its image */
        } function;
        struct {
            uint32_t function, offset;
        } frame;
        struct {
            uint32_t parent, frame; /* parent 0: a root */
        } stack;                    /* one for each that the record defines */
        struct vp_task task;
        struct vp_stored_sample sample;
        struct vp_lost lost;
        struct vp_note note;
        struct vp_cost cost;
        struct vp_stored_exits exits;
        struct {
            uint32_t image;
            struct vp_late_name facts; /* without its image */
        } late_name;
        struct {
            uint64_t token, own_time;
        } clock;
        struct {
            uint32_t frame, pid;
            struct vp_code_copy copy;
        } code;
        uint64_t now; /* progress and end */
    };
};

struct vp_record_sink {
    void (*segment)(void *context); /* forget all definitions */
    void (*record)(void *context, const struct vp_record *record);
    void *context;
};

struct vp_record_reader {
    struct vp_record_sink sink;
    uint32_t machines, counters;
    bool ended;
    /* Of this segment. */
    uint32_t images, functions, frames, tasks;
    VP_VEC(uint32_t) depths; /* by stack */
    size_t text;
    uint64_t microseconds;
    uint64_t repeats, inferred, data_address; /* of the next sample */
    struct vp_wait wait;                      /* and so is this */
};

void vp_records_start_segment(struct vp_record_reader *reader);
/* False at the first malformed record; those before it have been handed on. */
bool vp_records_read(struct vp_record_reader *reader, struct vp_cursor records);
void vp_records_free(struct vp_record_reader *reader);
