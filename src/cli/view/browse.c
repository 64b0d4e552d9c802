#include "cli/view/browse.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/files/convert.h"
#include "view/annotate/annotate.h"
#include "view/text/text.h"

enum { COPIES_ANNOTATED = 3 }; /* of one function, in several builds or processes */

static void annotate(FILE *out, const struct vp_selection *selection)
{
    vp_annotate(out, selection,
                &(struct vp_annotate_options){.listing.sources.search = selection->labels->search,
                                              .limit = COPIES_ANNOTATED});
}

static void explain(FILE *out, const struct vp_profile *profile)
{
    VP_SCOPED(vp_account_free) struct vp_account account = vp_account_build(profile);
    vp_print_incomplete(out, "", profile);
    vp_print_info(out, profile, &account);
}

bool vp_can_browse(void)
{
    if (!vp_is_terminal(STDOUT_FILENO))
        return false;
    VP_CLOSED int own = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    return isatty(STDIN_FILENO) || own >= 0;
}

bool vp_browse(struct vp_tui_options options, struct vp_err *err)
{
    VP_FREED char *title = vp_text_printable(options.title);
    options.title = title;
    options.colour = vp_wants_colour();
    options.annotate = annotate;
    options.explain = explain;
    return vp_tui_run(&options, err);
}
