/* format.h: the constants of the profile format (docs/format.md). Released values never change. */
#pragma once

#define VP_FILE_MAGIC "VIRTPROF"
#define VP_CHUNK_MARKER "\xf5VPC"

enum {
    VP_FORMAT_VERSION = 1,
    VP_FILE_HEADER_SIZE = 12,
    VP_CHUNK_HEADER_SIZE = 24,
    VP_CHUNK_RECORDS = 1, /* the only kind so far */
    VP_ENCODING_PLAIN = 0,
    VP_ENCODING_ZSTD = 1,
};

/* What a reader must accept, and a writer must not exceed. */
enum {
    VP_MAX_CHUNK = 4 << 20, /* as stored, and as expanded */
    VP_MAX_EXPANSION = 64,
    VP_MAX_STRING = 32767,
    VP_MAX_STACK_DEPTH = 65536,
    VP_MAX_CODE = 256 << 10,
    VP_MAX_MACHINES = 65536,
    VP_MAX_COUNTERS = 4096,
    VP_MAX_DEFINITIONS = 1 << 19,  /* of each kind, in a segment */
    VP_MAX_SEGMENT_TEXT = 32 << 20 /* the strings of a segment's images, functions and tasks */
};

enum vp_tag {
    VP_TAG_BEGIN = 1,
    VP_TAG_MACHINE,
    VP_TAG_COUNTER,
    VP_TAG_IMAGE,
    VP_TAG_FUNCTION,
    VP_TAG_FRAME,
    VP_TAG_STACKS,
    VP_TAG_TASK,
    VP_TAG_SAMPLE,
    VP_TAG_LOST,
    VP_TAG_NOTE,
    VP_TAG_COST,
    VP_TAG_LATE_NAME,
    VP_TAG_CLOCK,
    VP_TAG_PROGRESS,
    VP_TAG_END,
    VP_TAG_REPEATS,
    VP_TAG_CODE,
    VP_TAG_EXITS,
    VP_TAG_DATA,
    VP_TAG_WAIT,
};
