#include "daemon/metrics.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "store/output.h"

struct vp_metrics *vp_metrics_new(void)
{
    struct vp_metrics *metrics =
        mmap(NULL, sizeof *metrics, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (metrics == MAP_FAILED)
        return NULL;
    vp_metrics_share(metrics, false);
    return metrics;
}

void vp_metrics_share(struct vp_metrics *metrics, bool with_children)
{
    madvise(metrics, sizeof *metrics, with_children ? MADV_DOFORK : MADV_DONTFORK);
}

void vp_metrics_free(struct vp_metrics *metrics)
{
    if (metrics)
        munmap(metrics, sizeof *metrics);
}

void vp_metrics_add_wall_time(struct vp_metrics *metrics, const char *guest, enum vp_wall_part part,
                              uint64_t time)
{
    struct vp_guest_metrics *own = metrics->by_guest, *oldest = own, *end = own + VP_MAX_METERED_GUESTS;
    for (; own < end && own->name[0] && strncmp(own->name, guest, sizeof own->name - 1) != 0; own++)
        oldest = own->last_use < oldest->last_use ? own : oldest;
    if (own == end)
        *(own = oldest) = (struct vp_guest_metrics){0};
    if (!own->name[0])
        snprintf(own->name, sizeof own->name, "%s", guest);
    own->wall_time[part] += time;
    own->last_use = ++metrics->uses;
}

struct family {
    const char *name, *help;
    size_t offset;
};

static void print_heading(FILE *out, const char *name, const char *help)
{
    fprintf(out, "# HELP virtprof_%s %s\n# TYPE virtprof_%s %s\n", name, help, name,
            vp_ends_with(name, "_total") ? "counter" : "gauge");
}

static void print_value(FILE *out, const struct family *family, const char *labels, const void *numbers)
{
    uint64_t value = *(const uint64_t *)((const char *)numbers + family->offset);
    if (strstr(family->name, "_seconds"))
        fprintf(out, "virtprof_%s%s %.6f\n", family->name, labels, vp_seconds(value));
    else
        fprintf(out, "virtprof_%s%s %" PRIu64 "\n", family->name, labels, value);
}

static void print_pushes(FILE *out, const struct vp_metrics *metrics)
{
#define PUSH(field) offsetof(struct vp_push_metrics, field)
    static const struct family families[] = {
        {"push_requests_total", "Requests that the server acknowledged.", PUSH(requests)},
        {"push_bytes_total", "Bytes in those requests.", PUSH(bytes)},
        {"push_failures_total", "Attempts that failed.", PUSH(failures)},
        {"push_rejected_total", "Requests that the server refused for good, whole or in part.",
         PUSH(rejected)},
        {"push_expired_windows_total", "Windows that were too old or deleted before they were sent.",
         PUSH(expired)},
        {"push_pending_windows", "Closed windows that wait to be sent.", PUSH(pending)},
        {"push_cpu_seconds_total", "CPU time of pushing.", PUSH(cpu_time)},
    };
    for (const struct family *family = families; family < families + VP_COUNT(families); family++) {
        print_heading(out, family->name, family->help);
        for (size_t i = 0; i < VP_MAX_DESTINATIONS && metrics->push[i].kind[0]; i++) {
            VP_FREED char *labels = vp_format("{destination=\"%zu\",kind=\"%.15s\",server=\"%.127s\"}", i,
                                              metrics->push[i].kind, metrics->push[i].server);
            print_value(out, family, labels, &metrics->push[i]);
        }
    }
}

static void print_wall_times(FILE *out, const struct vp_metrics *metrics)
{
    print_heading(out, "guest_vcpu_seconds_total", "Where the wall time of each guest's vCPUs went.");
    for (size_t i = 0; i < VP_MAX_METERED_GUESTS && metrics->by_guest[i].name[0]; i++) {
        VP_FREED char *raw = vp_format("%.63s", metrics->by_guest[i].name);
        VP_FREED char *name = vp_text_printable(raw);
        for (unsigned part = 0; part < VP_WALL_PARTS; part++) {
            fputs("virtprof_guest_vcpu_seconds_total{guest=\"", out);
            for (const char *at = name; *at; at++)
                fprintf(out, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
            fprintf(out, "\",part=\"%s\"} %.6f\n", vp_wall_words[part].key,
                    vp_seconds(metrics->by_guest[i].wall_time[part]));
        }
    }
}

void vp_metrics_print(FILE *out, const struct vp_metrics *metrics)
{
#define OWN(field) offsetof(struct vp_metrics, field)
    static const struct family families[] = {
        {"cpu_seconds_total", "CPU time of the daemon and of the processes that read guests.", OWN(cpu_time)},
        {"guest_pause_seconds_total", "Time for which vCPUs were held.", OWN(pause_time)},
        {"sample_rate_hertz", "The rate now, which --max-overhead may have lowered.", OWN(frequency)},
        {"guests", "Guests that are being followed.", OWN(guests)},
        {"windows_total", "Windows that have been closed.", OWN(windows)},
        {"folder_bytes", "Size of the windows that are kept.", OWN(folder_bytes)},
        {"write_failures_total", "Times that a window could not be written or synced.", OWN(write_failures)},
        {"reloads_total", "Reloads of the configuration.", OWN(reloads)},
        {"reload_failures_total", "Reloads that were refused.", OWN(failed_reloads)},
    };
    print_heading(out, "samples_total", "Samples taken.");
    fprintf(out, "virtprof_samples_total{machine=\"host\"} %" PRIu64 "\n", metrics->host_samples);
    fprintf(out, "virtprof_samples_total{machine=\"guests\"} %" PRIu64 "\n", metrics->guest_samples);
    print_heading(out, "lost_samples_total", "Samples lost.");
    for (unsigned cause = 0; cause < VP_LOSS_COUNT; cause++)
        fprintf(out, "virtprof_lost_samples_total{cause=\"%s\"} %" PRIu64 "\n", vp_loss_reason(cause)->key,
                metrics->lost[cause]);
    for (const struct family *family = families; family < families + VP_COUNT(families); family++) {
        print_heading(out, family->name, family->help);
        print_value(out, family, "", metrics);
    }
    print_wall_times(out, metrics);
    print_pushes(out, metrics);
}

bool vp_metrics_save(const struct vp_metrics *metrics, const char *path, struct vp_err *err)
{
    struct vp_output output;
    bool ok = vp_output_open(&output, path, (struct vp_output_style){.mode = 0644, .whole = true}, err);
    if (ok && output.draft)
        fchmod(output.fd, 0644); /* whatever the umask: the collector is another user */
    if (ok)
        vp_metrics_print(vp_output_stream(&output), metrics);
    return (ok && vp_output_close(&output, err)) ||
           vp_fail(err, err->kind, "name a file in a writable folder with --metrics-file", "%s", err->cause);
}
