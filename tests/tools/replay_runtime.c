/* replay_runtime FILE: prints the frames of a saved sample of a runtime, leaf first. */
#include <fcntl.h>

#include "base/file.h"
#include "tools/saved_runtime.h"

int main(int count, char **arguments)
{
    VP_CLOSED int fd = count == 2 ? open(arguments[1], O_RDONLY) : -1;
    VP_SCOPED(vp_buffer_free) struct vp_buffer saved = {0};
    while (fd >= 0 && vp_read_some(fd, &saved, VP_MIB) > 0) {
    }
    replay_runtime(stdout, saved.at, saved.count);
    return fd < 0;
}
