/* Each text that the daemon, push and serve parse. */
#include "daemon/http.h"
#include "daemon/parts.h"
#include "query/period.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse_request(const char *text)
{
    VP_FREED char *head = vp_strdup(text);
    struct vp_http_request request;
    if (!vp_http_parse(head, &request))
        return;
    free(vp_http_parameter(request.query, "since"));
    if (request.host && vp_http_host_is_loopback(request.host) && !strchr("lL1[", request.host[0]))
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
    if (vp_push_labels_add(&labels, text, &err) && labels.count != 1)
        abort();
    free(vp_container_of(text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    VP_FREED char *text = memcpy(vp_alloc(size + 1, 1), data, size);
    parse_request(text);
    parse_push_options(text);
    struct vp_period period;
    if (vp_period_parse(text, "02:00", 1700000000 * VP_SECOND, &period, &(struct vp_err){0}) &&
        period.since >= period.until)
        abort();
    return 0;
}
