#include "cli/mappings.h"

#include "store/collision.h"

const struct vp_option vp_mapping_options[] = {
    {"add-mapping", 0, VP_OPTION_LIST, offsetof(struct vp_mappings, lists), "NAME:START:END,...",
     .help = "name generated code, in the kernel or in user space; addresses are hexadecimal"},
    {"mappings", 0, VP_OPTION_LIST, offsetof(struct vp_mappings, files), "FILE",
     .help = "the same, from lines of NAME START END"},
    {0},
};

static void complain(const struct vp_err *bad)
{
    vp_say("%s; %s", bad->cause, bad->remedy);
}

bool vp_mappings_parse(struct vp_mappings *mappings, struct vp_err *err)
{
    VP_EACH (path, &mappings->files) {
        vp_protect_input(*path);
        if (!vp_ranges_read(&mappings->ranges, *path, complain, err))
            return false;
    }
    VP_EACH (list, &mappings->lists)
        if (!vp_ranges_parse_list(&mappings->ranges, *list, err))
            return false;
    return true;
}

void vp_mappings_free(struct vp_mappings *mappings)
{
    vp_vec_free(&mappings->lists);
    vp_vec_free(&mappings->files);
    vp_ranges_free(&mappings->ranges);
}
