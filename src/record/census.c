#include "record/census.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

void vp_census_see(vp_census *census, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_SAMPLE && event->sample->machine < census->count) {
        census->at[event->sample->machine].samples += vp_samples_in(event->sample);
    } else if (event->kind == VP_EVENT_LOST && event->lost.machine < census->count &&
               event->lost.cause < VP_LOSS_COUNT) {
        census->at[event->lost.machine].lost[event->lost.cause] += event->lost.count;
    } else if (event->kind == VP_EVENT_MACHINE && event->machine == census->count) {
        bool is_host = strcmp(event->description.kind, "host") == 0;
        vp_vec_push(census,
                    (struct vp_census_entry){.name = is_host ? NULL : vp_strdup(event->description.name)});
    }
}

void vp_census_print(const vp_census *census, FILE *out)
{
    VP_EACH (machine, census) {
        VP_FREED char *name = vp_text_printable(machine->name ? machine->name : "host");
        fprintf(out, "  machine %s: %" PRIu64 " samples", name, machine->samples);
        for (unsigned cause = 0; cause < VP_LOSS_COUNT; cause++)
            if (machine->lost[cause] > 0)
                fprintf(out, ", %" PRIu64 " lost as %s", machine->lost[cause], vp_loss_reason(cause)->key);
        fputc('\n', out);
    }
}

void vp_census_free(vp_census *census)
{
    VP_EACH (machine, census)
        free(machine->name);
    vp_vec_free(census);
}
