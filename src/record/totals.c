#include "record/totals.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

void vp_machine_totals_add(vp_machine_totals *machines, const struct vp_event *event)
{
    if (event->kind == VP_EVENT_SAMPLE && event->sample->machine < machines->count) {
        machines->at[event->sample->machine].samples += vp_samples_in(event->sample);
    } else if (event->kind == VP_EVENT_LOST && event->lost.machine < machines->count &&
               event->lost.cause < VP_LOSS_COUNT) {
        machines->at[event->lost.machine].lost[event->lost.cause] += event->lost.count;
    } else if (event->kind == VP_EVENT_MACHINE && event->machine == machines->count) {
        bool is_host = !vp_machine_is_guest(&event->description);
        vp_vec_push(machines,
                    (struct vp_machine_total){.name = is_host ? NULL : vp_strdup(event->description.name)});
    }
}

void vp_machine_totals_print(const vp_machine_totals *machines, FILE *out)
{
    VP_EACH (machine, machines) {
        VP_FREED char *name = vp_text_printable(machine->name ? machine->name : "host");
        fprintf(out, "  machine %s: %" PRIu64 " samples", name, machine->samples);
        for (unsigned cause = 0; cause < VP_LOSS_COUNT; cause++)
            if (machine->lost[cause] > 0)
                fprintf(out, ", %" PRIu64 " lost as %s", machine->lost[cause], vp_loss_reason(cause)->key);
        fputc('\n', out);
    }
}

void vp_machine_totals_free(vp_machine_totals *machines)
{
    VP_EACH (machine, machines)
        free(machine->name);
    vp_vec_free(machines);
}
