#include "cli/daemon/push_options.h"

#include "daemon/client.h"
#include "daemon/metrics.h"

#define AT(member) .offset = offsetof(struct vp_push_options, member)

const struct vp_option vp_push_option_table[] = {
    {"push", 0, VP_OPTION_LIST, AT(destination_texts), "KIND=URL",
     .help = "pyroscope=URL, parca=URL or otlp=URL; may be repeated"},
    {"label", 0, VP_OPTION_LIST, AT(label_texts), "NAME=VALUE",
     .help = "a label for all that is pushed; may be repeated"},
    {"tenant", 0, VP_OPTION_TEXT, AT(access.tenant), "NAME", .help = "sent as X-Scope-OrgID"},
    {"auth-file", 0, VP_OPTION_TEXT, AT(access.auth_file), "FILE",
     .help = "holds a token or USER:PASSWORD (default: $" VP_AUTH_VARIABLE ")"},
    {"ca-file", 0, VP_OPTION_TEXT, AT(access.ca_file), "FILE",
     .help = "the certificates to trust, in place of the system's"},
    {0},
};

static bool is_same(const struct vp_destination *a, const struct vp_destination *b)
{
    return strcmp(a->url, b->url) == 0 &&
           strcmp(a->access.tenant ? a->access.tenant : "", b->access.tenant ? b->access.tenant : "") == 0;
}

bool vp_push_options_parse(struct vp_push_options *options, struct vp_err *err)
{
    if (options->destination_texts.count > VP_MAX_DESTINATIONS)
        return vp_fail(err, VP_E_USAGE, NULL, "--push may be given %d times at most", VP_MAX_DESTINATIONS);
    bool only_otlp = true;
    VP_EACH (text, &options->destination_texts) {
        vp_vec_push(&options->destinations, (struct vp_destination){0});
        struct vp_destination *own = &options->destinations.at[options->destinations.count - 1];
        if (!vp_destination_parse(own, *text, options->access, err) || !vp_client_check(own, err))
            return false;
        for (const struct vp_destination *other = options->destinations.at; other < own; other++)
            if (is_same(own, other))
                return vp_fail(err, VP_E_USAGE, "give it once", "%s is given twice", own->url);
        only_otlp &= own->kind == VP_OTLP;
    }
    VP_EACH (text, &options->label_texts)
        if (!vp_push_labels_add(&options->labels, *text, only_otlp, err))
            return false;
    return true;
}

void vp_push_options_free(struct vp_push_options *options)
{
    VP_EACH (destination, &options->destinations)
        vp_destination_free(destination);
    vp_vec_free(&options->destinations);
    vp_push_labels_free(&options->labels);
    vp_vec_free(&options->destination_texts);
    vp_vec_free(&options->label_texts);
}
