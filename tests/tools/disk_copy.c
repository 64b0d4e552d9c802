/* disk_copy PID IMAGE... < PLACES: has the real fetcher copy files, with no guest. Each line is an inode's
 * number and a path below it. Each answer is a line of the status, the copy's CRC-32 and any trouble. Without
 * images, those of the process are found; PID may be 0. */
#include <zlib.h>

#include "base/file.h"
#include "base/text.h"
#include "disk/fetcher.h"
#include "guest/wishes.h"

static void print_answer(struct vp_wish *wish, const struct vp_disk_answer *answer, int fd)
{
    static const char *const names[] = {"copied", "older", "no_file", "not_wanted", "no_disk", "failed"};
    static uint8_t piece[1 << 16];
    (void)wish;
    VP_CLOSED int copy = fd;
    uLong sum = 0;
    for (ssize_t count, done = 0; (count = pread(copy, piece, sizeof piece, done)) > 0; done += count)
        sum = crc32(sum, piece, (uInt)count);
    VP_FREED char *cause = vp_text_printable(answer->trouble.cause);
    printf("%s %lu %s; %s\n", names[answer->status], sum, cause, answer->trouble.remedy);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    VP_SCOPED(vp_disk_source_free) struct vp_disk_source source = {0};
    uint64_t pid;
    if (argc < 2 || !vp_parse_number(argv[1], 0, INT32_MAX, &pid))
        return 2;
    source.pid = (uint32_t)pid;
    for (int i = 2; i < argc; i++)
        vp_disk_source_add(&source, argv[i], NULL, false);
    struct vp_child fetcher;
    struct vp_err err;
    if (!vp_fetcher_start(&fetcher, &(struct vp_fetcher_options){&source, argc > 2, NULL}, &err)) {
        fprintf(stderr, "%s\n", err.cause);
        return 1;
    }
    struct vp_wishes wishes = {.socket = fetcher.link};
    for (char line[VP_MAX_DISK_PATH], *path; fgets(line, sizeof line, stdin);) {
        struct vp_wish wish = {.request.action = VP_FROM_DISK, .answered = print_answer};
        wish.request.place.inode = strtoull(line, &path, 10);
        snprintf(wish.request.place.path, VP_MAX_DISK_PATH, "%s", vp_trim(path));
        vp_wish_make(&wishes, &wish, false);
        vp_wishes_take_answer(&wishes);
    }
    vp_vec_free(&wishes.queue);
    close(fetcher.link);
    vp_child_ended(&fetcher, true);
    return vp_shell_status(fetcher.status);
}
