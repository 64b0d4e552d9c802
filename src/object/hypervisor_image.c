#include "object/hypervisor_image.h"

#include <inttypes.h>

#include "base/text.h"

struct vp_frame vp_hypervisor_frame(const struct vp_hypervisor_image *image, uint64_t address,
                                    uint32_t machine)
{
    const struct vp_symbol *symbol = vp_symbols_find(&image->symbols, address);
    struct vp_frame frame = {.address = address, .machine = machine, .mode = VP_MODE_HYPERVISOR};
    if (!symbol) {
        frame.unnamed = image->symbols.table.count ? VP_UNNAMED_NO_MAPPING : VP_UNNAMED_HYPERVISOR_UNKNOWN;
        return frame;
    }
    frame.image = &image->image;
    frame.symbol = symbol->name;
    frame.symbol_offset = (uint32_t)(address - symbol->address);
    return frame;
}

void vp_hypervisor_image_free(struct vp_hypervisor_image *image)
{
    vp_symbols_free(&image->symbols);
    *image = (struct vp_hypervisor_image){0};
}

void vp_hypervisor_image_emit(const struct vp_hypervisor_image *image, bool works_for_any,
                              const struct vp_sink *sink)
{
    VP_SCOPED(vp_buffer_free) struct vp_buffer list = {0};
    VP_EACH (symbol, &image->symbols.table)
        if (symbol->size)
            vp_buffer_printf(&list, "%" PRIx64 " %" PRIx32 " %s\n", symbol->address, symbol->size,
                             symbol->name);
    vp_emit(sink,
            &(struct vp_event){.kind = VP_EVENT_HYPERVISOR,
                               .hypervisor = {image->image.path, vp_buffer_text(&list), image->image.build_id,
                                              image->start, image->size, works_for_any}});
}

void vp_hypervisor_image_load(struct vp_hypervisor_image *image, const struct vp_event *event)
{
    vp_hypervisor_image_free(image);
    image->image =
        (struct vp_image){vp_image_serial(), vp_arena_string(&image->symbols.names, event->hypervisor.path),
                          event->hypervisor.build_id, VP_IMAGE_KERNEL};
    image->start = event->hypervisor.start;
    image->size = event->hypervisor.size;
    VP_FREED char *list = vp_strdup(event->hypervisor.symbols);
    for (char *rest = list, *line; (line = vp_next_line(&rest));) {
        uint64_t address = strtoull(line, &line, 16), size = strtoull(line, &line, 16);
        if (*line == ' ')
            vp_symbols_add(&image->symbols, (struct vp_symbol){address, line + 1, .size = (uint32_t)size});
    }
    vp_symbols_finish(&image->symbols);
}
