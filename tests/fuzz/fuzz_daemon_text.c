/* Each text that the daemon, push and serve parse. */
#include "daemon/destination.h"
#include "daemon/listener.h"
#include "query/container.h"
#include "query/period.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse_host(const char *text)
{
    if (vp_host_is_loopback(text) && !strchr("lL1[", text[0]))
        abort();
}

static void parse_push_options(const char *text)
{
    struct vp_err err;
    VP_SCOPED(vp_destination_free) struct vp_destination destination = {0};
    if (vp_destination_parse(&destination, text, (struct vp_push_access){0}, &err) &&
        strpbrk(destination.url, "@?\r\n \""))
        abort();
    VP_SCOPED(vp_push_labels_free) vp_push_labels labels = {0};
    if (vp_push_labels_add(&labels, text, *text % 2, &err) && labels.count != 1)
        abort();
    free(vp_container_of(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    parse_host(text);
    for (long status = 200; status <= 400; status += 200) {
        VP_SCOPED(vp_buffer_free) struct vp_buffer answer = {0};
        vp_buffer_put(&answer, data, size);
        vp_destination_read_answer(&(struct vp_destination){.kind = VP_OTLP}, status, &answer);
        if (answer.count > size)
            abort();
    }
    parse_push_options(text);
    struct vp_period period;
    if (vp_period_parse(text, "02:00", 1700000000 * VP_SECOND, &period, &(struct vp_err){0}) &&
        period.since >= period.until)
        abort();
    return 0;
}
