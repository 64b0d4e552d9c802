#include "source/agent/lines.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"

const char *vp_lines_next(struct vp_lines *lines, uint64_t deadline)
{
    struct vp_buffer *input = &lines->input;
    for (bool first = true;; first = false) {
        const uint8_t *end = input->count ? memchr(input->at, '\n', input->count) : NULL;
        if (end) {
            const uint8_t *start = end;
            while (start > input->at && start[-1] != 0 && end - start < VP_AGENT_MAX_LINE - 1)
                start--;
            snprintf(lines->line, sizeof lines->line, "%.*s", (int)(end - start), (const char *)start);
            vp_buffer_consume(input, (size_t)(end - input->at) + 1);
            return lines->line;
        }
        if (input->count > VP_AGENT_MAX_LINE)
            vp_buffer_consume(input, input->count - VP_AGENT_MAX_LINE);
        if (lines->closed || (!first && vp_now() > deadline) || !vp_wait_readable(lines->fd, deadline))
            return NULL;
        lines->closed = vp_read_some(lines->fd, input, 4096) <= 0;
    }
}

bool vp_lines_send(struct vp_lines *lines, const char *format, ...)
{
    char line[VP_AGENT_MAX_LINE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line - 1, format, args);
    va_end(args);
    size_t length = strlen(line);
    line[length] = '\n';
    return vp_write_all(lines->fd, line, length + 1);
}

bool vp_line_is(const char *line, const char *word, uint64_t *numbers, size_t count)
{
    if (!line || !vp_starts_with(line, word))
        return false;
    line += strlen(word);
    for (size_t i = 0; i < count; i++) {
        char *end;
        if (line[0] != ' ' || line[1] < '0' || line[1] > '9')
            return false;
        numbers[i] = strtoull(line, &end, 10);
        line = end;
    }
    return *line == 0 || *line == ' ';
}
