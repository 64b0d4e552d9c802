/* lines.h: the protocol's lines of text, in both directions. */
#pragma once

#include "base/buffer.h"

#define VP_AGENT_PORT "org.virtprof.agent"
#define VP_AGENT_HELLO "virtprof-agent 1 hello "
#define VP_AGENT_READY "virtprof-agent 1 ready "

enum { VP_AGENT_MAX_LINE = 1024 };

struct vp_lines {
    int fd;
    bool closed;
    struct vp_buffer input; /* read, and not yet taken */
    char line[VP_AGENT_MAX_LINE];
};

/* The next line, valid until the next call; NULL at the deadline or once the peer has gone. Of a line that
 * is too long, or has NULs, only the end is given: it may follow the remains of an earlier stream. */
const char *vp_lines_next(struct vp_lines *lines, uint64_t deadline);
bool vp_lines_send(struct vp_lines *lines, const char *format, ...) VP_PRINTF(2);
/* Is this `word`, followed by at least `count` decimal numbers? */
bool vp_line_is(const char *line, const char *word, uint64_t *numbers, size_t count);
