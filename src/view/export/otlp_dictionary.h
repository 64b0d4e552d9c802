/* otlp_dictionary.h: the tables that OpenTelemetry's profiles refer to. An entry is known by its encoding, so
 * none is there twice; and none is made unless it is asked for. Each function gives an entry's index. */
#pragma once

#include "base/protobuf.h"
#include "query/select.h"
#include "view/export/frame_types.h"

enum { VP_OTLP_VALUE_TEXT = 1, VP_OTLP_VALUE_NUMBER = 3, VP_OTLP_TABLES = 8 };

struct vp_otlp_dictionary {
    const struct vp_selection *selection;
    struct vp_intern tables[VP_OTLP_TABLES]; /* by their fields' numbers */
    struct vp_map stacks, locations;         /* by our own numbers */
    struct vp_frame_types types;
};

void vp_otlp_dictionary_start(struct vp_otlp_dictionary *dictionary, const struct vp_selection *selection);
/* Texts must be UTF-8. */
uint32_t vp_otlp_string(struct vp_otlp_dictionary *dictionary, const char *text);
uint32_t vp_otlp_text_attribute(struct vp_otlp_dictionary *dictionary, const char *name, const char *text);
uint32_t vp_otlp_number_attribute(struct vp_otlp_dictionary *dictionary, const char *name, uint64_t number);
uint32_t vp_otlp_stack(struct vp_otlp_dictionary *dictionary, uint32_t stack);
/* Appends its fields, and frees it. */
void vp_otlp_dictionary_finish(struct vp_otlp_dictionary *dictionary, struct vp_buffer *out);
