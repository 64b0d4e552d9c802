#include "base/memory.h"
#include "object/xen/image.h"
#include "source/xen/events.h"
#include "source/xen/ring.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* As on its way to a domain's reader. */
static void pass_on(void *context, struct vp_counted *sample)
{
    struct vp_cursor cursor = vp_cursor_on(sample, vp_counted_size(sample));
    struct vp_counted copy;
    if (!vp_counted_next(&cursor, &copy) ||
        copy.addresses[copy.depth - 1] != sample->addresses[sample->depth - 1])
        abort();
    vp_hypervisor_frame(context, copy.addresses[0], 0);
}

/* The same bytes as a list of Xen's symbols, as an event and as a ring. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    struct vp_hypervisor_image names = {0};
    vp_xen_image_load(&names, text, &(struct vp_build_id){0});
    struct vp_xenoprof_event event;
    if (vp_xenoprof_parse_event(text, 0, &event, &(struct vp_err){0}) &&
        (event.period == 0 || event.period > INT32_MAX))
        abort();
    struct vp_xenoprof_reader reader;
    if (vp_xenoprof_reader_open(&reader, text, size))
        vp_xenoprof_read(&reader, reader.ring->vcpu & 1, pass_on, &names);
    vp_hypervisor_image_free(&names);
    return 0;
}
