/* jitdump_format.h: the layout of a jitdump file, as perf's jitdump-specification.txt gives it. */
#pragma once

#include <stdint.h>

enum { VP_JITDUMP_MAGIC = 0x4a695444, VP_JITDUMP_CYCLE_COUNTER = 1 /* a flag */ };

struct vp_jitdump_header {
    uint32_t magic, version, size, machine, unused, pid;
    uint64_t time, flags;
};

enum vp_jitdump_kind {
    VP_JITDUMP_LOAD,
    VP_JITDUMP_MOVE,  /* libopagent moves code that it unloads to address 0 */
    VP_JITDUMP_LINES, /* comes before the load that it describes */
    VP_JITDUMP_CLOSE,
};

struct vp_jitdump_record {
    uint32_t kind, size;
    uint64_t time;
};

/* Followed by the name and the code. */
struct vp_jitdump_load {
    uint32_t pid, tid;
    uint64_t address, code_address, size, index;
};

struct vp_jitdump_move {
    uint32_t pid, tid;
    uint64_t address, from, to, size, index;
};

struct vp_jitdump_lines {
    uint64_t address, count;
};

/* Followed by the file's name. */
struct vp_jitdump_line {
    uint64_t address;
    uint32_t number, discriminator;
};
