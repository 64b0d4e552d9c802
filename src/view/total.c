#include "view/total.h"

#include "view/json.h"

void vp_print_total_json(FILE *out, const char *before, const struct vp_total *total)
{
    fputs(before, out);
    if (!total->of) {
        fputs("null", out);
        return;
    }
    vp_json_text(out, "{\"of\": ", total->of);
    fprintf(out, ", \"unit\": \"%s\", \"old\": %.9g, \"new\": %.9g, \"significant\": %s}",
            total->in_seconds ? "seconds" : "count", total->sums[VP_OLD], total->sums[VP_NEW],
            total->significant ? "true" : "false");
}
