/* otlp.h: OpenTelemetry's profiles, by version 1.11.0 of its definitions. The fields' numbers are the same in
 * 1.10, and differ before that. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "query/select.h"

#define VP_OTLP_HOST_NAME "host.name"
#define VP_OTLP_SERVICE_NAME "service.name"

struct vp_otlp_attribute {
    const char *name, *value;
};
typedef VP_VEC(struct vp_otlp_attribute) vp_otlp_attributes;

/* A ProfilesData, which is also an ExportProfilesServiceRequest. The attributes go on every resource, in
 * place of our own of their names; but a host's name is not given to its guests. Replaces the content of
 * *out. */
void vp_export_otlp_request(struct vp_buffer *out, const struct vp_selection *selection,
                            const vp_otlp_attributes *given);
void vp_export_otlp(FILE *out, const struct vp_selection *selection);
