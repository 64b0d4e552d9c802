#include <sys/mman.h>

#include "base/file.h"
#include "source/agent/lines.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* What follows the lines is a profile, which fuzz_profile reads as a stream too. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_CLOSED int fd = memfd_create("lines", 0);
    if (!vp_write_all(fd, data, size) || lseek(fd, 0, SEEK_SET) != 0)
        abort();
    struct vp_lines lines = {.fd = fd};
    uint64_t numbers[2];
    for (const char *line; (line = vp_lines_next(&lines, UINT64_MAX));) {
        vp_line_is(line, "pong", numbers, 2);
        if (strlen(line) >= VP_AGENT_MAX_LINE || strchr(line, '\n'))
            abort();
    }
    vp_buffer_free(&lines.input);
    return 0;
}
