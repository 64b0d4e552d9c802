/* virtprof-disk [FD NAME]...: copies files out of disks, for virtprof. Orders come on its standard input. It
 * is a program of its own so that its libraries cost nothing at each start of virtprof. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/sandbox.h"
#include "base/socket.h"
#include "base/text.h"
#include "disk/helper/copy.h"
#include "disk/helper/device.h"
#include "disk/images.h"

static void serve(const struct vp_survey *survey)
{
    for (struct vp_disk_order order; recv(STDIN_FILENO, &order, sizeof order, 0) == sizeof order;) {
        VP_CLOSED int out = vp_receive_fd(STDIN_FILENO);
        order.request.place.path[VP_MAX_DISK_PATH - 1] = 0;
        struct vp_disk_answer answer = vp_disk_copy(survey, &order, out);
        send(STDIN_FILENO, &answer, sizeof answer, MSG_NOSIGNAL);
    }
}

int main(int argc, char **argv)
{
    struct vp_device *devices[VP_MAX_DISKS];
    size_t count = 0;
    uint64_t fd;
    while (count < VP_MIN((size_t)(argc - 1) / 2, (size_t)VP_MAX_DISKS) &&
           vp_parse_number(argv[2 * count + 1], 0, INT32_MAX, &fd))
        devices[count++] = vp_device_new((int)fd);
    if (count == 0) {
        fputs("virtprof-disk is started by virtprof record\n", stderr);
        return 2;
    }
    struct vp_survey survey = {.sketch = memfd_create("sketch", 0)};
    struct vp_err err;
    if (!vp_sandbox_enter_as_copier(&err)) {
        fprintf(stderr, "%s\n", err.cause);
        return 1;
    }
    for (size_t i = 0; i < count; i++) {
        struct vp_bytes disk;
        vp_survey_add_disk(&survey, argv[2 * i + 2], vp_device_open(devices[i], &disk) ? &disk : NULL);
    }
    vp_survey_finish(&survey);
    serve(&survey);
    _exit(0); /* the sandbox forbids what the libraries would do now */
}
