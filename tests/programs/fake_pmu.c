/* A library to preload, which stands between a program and perf_event_open. It makes each hardware event
 * out of the CPU's clock, with the fault that FAKE_PMU names:
 *   honest, missing, frozen (at one constant), stuttering (the same step whatever the work), silent (never
 *   interrupts), starved (never gets a counter), shared (has one for half of the time), dries (stops
 *   interrupting after half a second), forbidden (no event of any kind opens: as with paranoid level 3).
 * With mediated, an event must exclude guests; with ibs, one of another PMU or a precise one must be for a
 * whole CPU. With throttled, it is honest, at 3 GHz, under a kernel whose perf_event_max_sample_rate is
 * FAKE_PMU_RATE. With before_6_12, an inherited event may not have its count in its samples. It has precision
 * 1 at best. Each hardware event's fields are appended to the file FAKE_PMU_LOG. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MOST_FDS = 4096 };
static const uint64_t frozen_value = 68719476704, never = UINT64_C(1) << 50;

static struct fake {
    uint64_t format, reads; /* format: 0 if the descriptor is no fake */
    double dries_at;
    uint64_t period; /* 0 if it has none, or a frequency */
} fakes[MOST_FDS];

static bool is(const char *fault)
{
    const char *own = getenv("FAKE_PMU");
    return own && strcmp(own, fault) == 0;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void log_event(const struct perf_event_attr *attr, long cpu)
{
    const char *path = getenv("FAKE_PMU_LOG");
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND, 0600) : -1;
    if (fd < 0)
        return;
    dprintf(fd, "%d %u %llu %llu %d %d %d %d %d %llu\n", (int)cpu, attr->type, attr->config, attr->config1,
            attr->exclude_user, attr->exclude_kernel, attr->exclude_host, attr->exclude_guest,
            attr->precise_ip, attr->sample_period);
    close(fd);
}

long syscall(long number, ...)
{
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall"), a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number != SYS_perf_event_open)
        return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    struct perf_event_attr attr = {0};
    memcpy(&attr, (void *)a[0], ((struct perf_event_attr *)a[0])->size);
    bool fake = attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_TRACEPOINT;
    errno = is("forbidden")                                                                  ? EACCES
            : is("before_6_12") && attr.inherit && (attr.sample_type & PERF_SAMPLE_READ)     ? EINVAL
            : !fake                                                                          ? 0
            : is("missing")                                                                  ? ENOENT
            : attr.precise_ip > 1 || (is("mediated") && !attr.exclude_guest)                 ? EOPNOTSUPP
            : is("ibs") && (attr.precise_ip || attr.type >= PERF_TYPE_MAX) && (int)a[1] >= 0 ? EINVAL
                                                                                             : 0;
    if (errno)
        return -1;
    bool samples = attr.sample_period != 0;
    if (fake) {
        log_event(&attr, a[2]);
        attr.type = PERF_TYPE_SOFTWARE;
        attr.config = PERF_COUNT_SW_CPU_CLOCK;
        attr.config1 = attr.precise_ip = 0;
        if (samples && (is("silent") || is("frozen") || is("starved")))
            attr.sample_period = attr.freq ? 1 : never;
    }
    long fd = real(number, &attr, a[1], a[2], a[3], a[4]);
    if (fd >= 0 && fd < MOST_FDS && fake)
        fakes[fd] = (struct fake){attr.read_format, 0, samples && is("dries") ? now() + 0.5 : 0,
                                  attr.freq ? 0 : attr.sample_period};
    return fd;
}

int close(int fd)
{
    if (fd >= 0 && fd < MOST_FDS)
        fakes[fd] = (struct fake){0};
    return ((int (*)(int))dlsym(RTLD_NEXT, "close"))(fd);
}

/* The kernel stops an event that has had its share of samples, until the next tick. */
static uint64_t throttled_count(uint64_t time, uint64_t period)
{
    enum { HZ = 250, TICK = 1000000000 / HZ, CYCLES = 3 };
    const char *rate = getenv("FAKE_PMU_RATE");
    uint64_t most = period * strtoull(rate ? rate : "0", NULL, 10) / HZ, part = time % TICK * CYCLES;
    return !most || most / CYCLES >= TICK ? time * CYCLES : time / TICK * most + (part < most ? part : most);
}

ssize_t read(int fd, void *buffer, size_t size)
{
    for (int other = 0; other < MOST_FDS; other++)
        if (fakes[other].dries_at && now() > fakes[other].dries_at &&
            ioctl(other, PERF_EVENT_IOC_PERIOD, &never) == 0)
            fakes[other].dries_at = 0;
    ssize_t count = ((ssize_t(*)(int, void *, size_t))dlsym(RTLD_NEXT, "read"))(fd, buffer, size);
    if (count <= 0 || fd >= MOST_FDS || !fakes[fd].format)
        return count;
    uint64_t *value = buffer, *running = value + 1 + !!(fakes[fd].format & PERF_FORMAT_TOTAL_TIME_ENABLED);
    uint64_t step = 50000 * ++fakes[fd].reads;
    *value = is("frozen")       ? frozen_value
             : is("stuttering") ? step
             : is("starved")    ? 0
             : is("throttled")  ? throttled_count(*value, fakes[fd].period)
                                : *value >> is("shared");
    *running = is("starved") ? 0 : *running >> is("shared");
    return count;
}
