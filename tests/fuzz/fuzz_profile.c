/* A profile through the follower, the loader and every view. Input without the file's magic is taken as
 * the records of one chunk, so that mutations get past the checksums. */
#include <sys/mman.h>

#include "base/file.h"
#include "query/hot_spots.h"
#include "query/loader.h"
#include "query/rewrite.h"
#include "store/chunk.h"
#include "store/follow.h"
#include "view/diff/diff.h"
#include "view/export/export.h"
#include "view/html/html.h"
#include "view/text/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_sample(void *context, const struct vp_sample *sample)
{
    size_t *samples = context;
    ++*samples;
    for (size_t i = 0; i < sample->depth; i++)
        if (!sample->frames[i].symbol != (sample->frames[i].unnamed != VP_NAMED))
            abort();
    if (sample->depth == 0)
        abort();
}

static void show(const struct vp_profile *profile)
{
    VP_FREED char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    VP_SCOPED(vp_labels_free) struct vp_labels labels = {.profile = profile};
    VP_SCOPED(vp_selection_free) struct vp_selection selection = vp_select(&labels, &(struct vp_filter){0});
    struct vp_table_spec spec = {.relation = VP_RELATION_CALLERS};
    for (unsigned key = 0; key < VP_KEY_COUNT; key++)
        vp_spec_add(&spec, key);
    VP_SCOPED(vp_table_free) struct vp_table table = vp_table_build(&selection, &spec);
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    vp_print_report(out, &selection, &table, (struct vp_report_style){.limit = 5});
    vp_print_report_json(out, &selection, &table);
    vp_print_info(out, profile, &account);
    vp_print_info_json(out, profile, &account);
    vp_print_ledger_warning(out, "", profile, &account);
    vp_print_script(out, &selection);
    vp_print_tasks(out, &selection);
    vp_print_tasks_json(out, &selection);
    vp_export_folded(out, &selection);
    vp_export_speedscope(out, &selection);
    vp_export_firefox(out, &selection);
    VP_SCOPED(vp_diff_free) struct vp_diff diff = vp_diff_build(&selection, &selection, profile->bytes % 2);
    vp_print_diff(out, &diff, 5, false);
    vp_print_diff_json(out, &diff);
    struct vp_calls_source source = {.selection = &selection};
    vp_write_page(out, &(struct vp_page){.sources = {source, source}, .count = 1 + profile->bytes % 2});
    VP_SCOPED(vp_hot_functions_free) vp_hot_functions functions = vp_find_hot_functions(&selection);
    fflush(out);
    size_t printed = length;
    vp_export_pprof(out, &selection);
    fclose(out);
    for (size_t i = 0; i < printed; i++)
        if ((uint8_t)text[i] < ' ' && text[i] != '\n' && text[i] != '\t')
            abort();
}

static void check_copy(const struct vp_profile *profile)
{
    struct vp_err err;
    VP_CLOSED int fd = vp_profile_copy(profile, false, &err);
    VP_SCOPED(vp_profile_free) struct vp_profile copy = {0};
    if (!vp_profile_read(&copy, fd, &err) || copy.damage || copy.total != profile->total)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer file = {0};
    if (size > 0 && data[0] == VP_FILE_MAGIC[0]) {
        vp_buffer_put(&file, data, size);
    } else {
        VP_SCOPED(vp_buffer_free) struct vp_buffer chunk = {0};
        vp_chunk_pack(&chunk, &(struct vp_buffer){(uint8_t *)data, size, size}, 0, NULL);
        vp_buffer_put(&file, VP_FILE_MAGIC, strlen(VP_FILE_MAGIC));
        vp_buffer_le(&file, VP_FORMAT_VERSION, 4);
        vp_buffer_put(&file, chunk.at, chunk.count);
    }
    struct vp_err err;
    size_t samples = 0;
    struct vp_follower *follower =
        vp_follower_new(&(struct vp_follow_ops){.sample = check_sample}, &samples, true);
    bool undamaged = vp_follower_feed(follower, file.at, file.count, &err);
    vp_follower_free(follower);

    VP_CLOSED int fd = memfd_create("profile", 0);
    if (!vp_write_all(fd, file.at, file.count) || lseek(fd, 0, SEEK_SET) != 0)
        abort();
    VP_SCOPED(vp_profile_free) struct vp_profile profile = {0};
    if (vp_profile_read(&profile, fd, &err)) {
        show(&profile);
        check_copy(&profile);
    }
    if (undamaged && profile.samples.count != samples)
        abort();
    return 0;
}
