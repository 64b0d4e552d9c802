/* Every format that can be imported, and archives, plain or gzipped. Whatever is imported must be a sound
 * profile with as many samples as the importer said. No folder is searched, though a path in the input is
 * tried. */
#include <sys/mman.h>

#include "base/file.h"
#include "import/import.h"
#include "query/loader.h"
#include "store/tar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void import(const struct vp_importer *importer, struct vp_feed *feed)
{
    VP_CLOSED int output = memfd_create("profile", 0);
    struct vp_writer *writer = vp_writer_new(output, false);
    struct vp_import_options options = {.search = &(struct vp_search){0},
                                        .kallsyms = "ffffffff81000000 T _text\nffffffff81000100 t f [m]\n",
                                        .guest_kallsyms = "ffffffff81000000 T _text\n"};
    struct vp_import_totals totals;
    struct vp_err err;
    bool ok = vp_import(importer, feed, &options, writer, &totals, &err);
    vp_writer_free(writer);
    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    if (ok && (lseek(output, 0, SEEK_SET) != 0 || !vp_profile_read(&profile, output, &err) ||
               profile.damage || profile.total != totals.samples || profile.finished == totals.incomplete))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_CLOSED int fd = memfd_create("input", 0);
    if (!vp_write_all(fd, data, size) || lseek(fd, 0, SEEK_SET) != 0)
        abort();
    if (vp_tar_recognises(data, size)) {
        VP_SCOPED(vp_tar_free) struct vp_tar tar = vp_tar_read(fd, size);
        VP_CLOSED int member = vp_tar_open(&tar, VP_ARCHIVED_PROFILE);
        return 0;
    }
    VP_SCOPED(vp_feed_free) struct vp_feed feed = vp_feed_on(fd);
    vp_feed_unzip(&feed);
    struct vp_err err;
    const struct vp_importer *importer = vp_importer_for(&feed, &err);
    if (importer)
        import(importer, &feed);
    return 0;
}
