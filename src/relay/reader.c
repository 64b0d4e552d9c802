#include "relay/reader.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/sandbox.h"
#include "base/socket.h"
#include "guest/systems.h"
#include "relay/broker.h"
#include "relay/messages.h"
#include "store/writer.h"

#define FLUSH_INTERVAL (200 * VP_MILLISECOND)
#define TIDY_INTERVAL (60 * VP_SECOND)
#define LAST_WAIT (8 * VP_SECOND) /* for files, at the end */
enum { MAX_WAITING = 8192 };

struct reader {
    const struct vp_guest_spec *spec;
    struct vp_reader_fds fds;
    const struct vp_hv_mapper *mapper;
    void *mapped;
    struct vp_writer *writer;
    struct vp_guest *guest;
    struct vp_wishes wishes;
    struct vp_message_machine machine;
    char release[128];
    uint64_t cpu_reported;
    uint64_t waits_due; /* UINT64_MAX: never; 0: all tasks are listed, and nothing more is wanted */
    VP_VEC(struct vp_counted) counted; /* each waits for the next snapshot of its vCPU */
    uint32_t events;
    struct place {
        uint32_t machine, cpu;
    } places[VP_MAX_VCPUS]; /* of each vCPU's last sample: under a hypervisor, that guest bears its losses */
    uint64_t sent_programs[VP_MAX_VCPUS]; /* their versions */
    union {
        struct vp_snapshot snapshot;
        struct vp_lost lost;
        struct vp_cost cost;
        struct vp_standstill standstill;
        struct vp_message_machine machine;
        char text[2048];
        uint8_t counted[VP_MAX_COUNTED_BYTES];
    } message;
};

static bool send_request(const struct reader *reader, const struct vp_request *request)
{
    return TEMP_FAILURE_RETRY(send(reader->fds.requests, request, sizeof *request, MSG_NOSIGNAL)) ==
           sizeof *request;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    const struct reader *reader = context;
    if (reader->mapped)
        return reader->mapper->read(reader->mapped, address, out, count);
    if (reader->fds.memory >= 0)
        return vp_ram_map_read(&reader->machine.ram, vp_bytes_of_fd(reader->fds.memory, UINT64_MAX), address,
                               out, count);
    for (size_t done = 0, piece; done < count; done += piece) {
        piece = VP_MIN(count - done, (size_t)VP_MAX_REQUESTED_READ);
        uint8_t status;
        struct iovec parts[] = {{&status, 1}, {(char *)out + done, piece}};
        struct msghdr answer = {.msg_iov = parts, .msg_iovlen = 2};
        if (!send_request(reader,
                          &(struct vp_request){VP_REQUEST_READ, .read = {address + done, (uint32_t)piece}}) ||
            TEMP_FAILURE_RETRY(recvmsg(reader->fds.requests, &answer, 0)) != (ssize_t)piece + 1)
            return false;
    }
    return true;
}

static void map_memory(struct reader *reader, uint32_t handle)
{
    if (reader->mapped)
        reader->mapper->close(reader->mapped);
    vp_fd_drop(&reader->fds.memory);
    if (handle && send_request(reader, &(struct vp_request){.kind = VP_REQUEST_MEMORY}))
        reader->fds.memory = vp_receive_fd(reader->fds.requests);
    reader->mapped = reader->fds.memory >= 0 ? reader->mapper->open(reader->fds.memory, handle) : NULL;
}

static void write_note(void *context, const char *text, const char *remedy)
{
    vp_writer_note(((struct reader *)context)->writer, &(struct vp_note){0, text, remedy ? remedy : ""});
}

static void write_event(void *context, const struct vp_event *event)
{
    vp_writer_event(((struct reader *)context)->writer, event);
}

static void send_process_program(void *context, uint64_t key, const struct vp_process_program *program)
{
    send_request(context, &(struct vp_request){VP_REQUEST_PROCESS_PROGRAM, .process = {key, *program}});
}

static void write_machine(struct reader *reader)
{
    vp_writer_machine(reader->writer, 0,
                      &(struct vp_machine){"", "", reader->release, reader->machine.method,
                                           reader->machine.vcpus - reader->machine.absent_vcpus,
                                           reader->spec->frequency});
}

/* Those of `vcpu`, or of any if that is VP_NO_CPU, up to this time. */
static void write_counted(struct reader *reader, uint32_t vcpu, uint64_t time)
{
    size_t kept = 0;
    VP_EACH (counted, &reader->counted) {
        if (counted->time > time || (vcpu != VP_NO_CPU && counted->vcpu != vcpu)) {
            memmove(&reader->counted.at[kept++], counted, vp_counted_size(counted));
            continue;
        }
        for (; reader->events <= counted->event; reader->events++)
            vp_writer_counter(reader->writer, reader->events, &(struct vp_counter){"", "", "", .period = 1});
        struct vp_sample sample;
        vp_guest_resolve_counted(reader->guest, counted, &sample);
        vp_writer_sample(reader->writer, &sample);
    }
    reader->counted.count = kept;
}

static void on_counted(struct reader *reader, size_t size)
{
    struct vp_counted counted;
    for (struct vp_cursor c = vp_cursor_on(reader->message.counted, size); vp_counted_next(&c, &counted);)
        vp_vec_push(&reader->counted, counted);
    if (reader->counted.count > MAX_WAITING)
        write_counted(reader, VP_NO_CPU, UINT64_MAX);
}

static void update_program(struct reader *reader, uint32_t vcpu)
{
    uint64_t version = vp_guest_capture_version(reader->guest, vcpu);
    if (version == reader->sent_programs[vcpu])
        return;
    reader->sent_programs[vcpu] = version;
    struct vp_request request = {VP_REQUEST_PROGRAM, .capture.vcpu = vcpu};
    struct vp_builder builder = vp_builder_on(&request.capture.program);
    vp_guest_write_capture(reader->guest, vcpu, &builder);
    if (!vp_builder_finish(&builder))
        write_note(reader,
                   "copying its stacks takes more steps than virtprof allows, so its samples have none",
                   "run virtprof-agent in the guest");
    send_request(reader, &request);
}

static void on_snapshot(struct reader *reader, const struct vp_snapshot *snapshot)
{
    struct vp_sample sample;
    uint32_t vcpu = snapshot->state.vcpu;
    if (vp_guest_resolve(reader->guest, snapshot, &sample) && !(snapshot->state.flags & VP_VCPU_WARM_UP))
        vp_writer_sample(reader->writer, &sample);
    if (snapshot->state.flags & VP_VCPU_NO_REGISTERS) {
        update_program(reader, vcpu);
        return;
    }
    reader->places[vcpu] = (struct place){sample.machine, sample.cpu};
    write_counted(reader, vcpu, snapshot->state.time);
    update_program(reader, vcpu);
    const char *release = vp_guest_release(reader->guest);
    if (*release && strncmp(release, reader->release, sizeof reader->release - 1) != 0) {
        snprintf(reader->release, sizeof reader->release, "%s", release);
        write_machine(reader);
    }
}

static void on_lost(struct reader *reader, struct vp_lost lost)
{
    if (lost.cpu < VP_MAX_VCPUS && reader->places[lost.cpu].machine) {
        lost.machine = reader->places[lost.cpu].machine;
        lost.cpu = reader->places[lost.cpu].cpu;
    }
    vp_writer_lost(reader->writer, &lost);
}

static void answer_ready(struct reader *reader, const struct vp_err *refusal)
{
    struct vp_request request = {VP_REQUEST_READY, .ready.refusal = {.kind = VP_E_NONE}};
    if (refusal)
        request.ready.refusal = *refusal;
    else
        request.ready.in_vain = vp_guest_search_again(reader->guest);
    send_request(reader, &request);
}

static bool take_message(struct reader *reader)
{
    struct vp_message_header header;
    if (!vp_read_all(reader->fds.messages, &header, sizeof header) ||
        header.length > sizeof reader->message ||
        !vp_read_all(reader->fds.messages, &reader->message, header.length))
        return false;
    switch (header.kind) {
    case VP_MESSAGE_SNAPSHOT:
        on_snapshot(reader, &reader->message.snapshot);
        break;
    case VP_MESSAGE_STANDSTILL:
        vp_guest_expect_standstill(reader->guest, &reader->message.standstill);
        break;
    case VP_MESSAGE_STARTED:
        reader->waits_due = reader->spec->waits == VP_WAITS_UNWANTED ? UINT64_MAX : vp_now();
        break;
    case VP_MESSAGE_COUNTED:
        on_counted(reader, header.length);
        break;
    case VP_MESSAGE_LOST:
        on_lost(reader, reader->message.lost);
        break;
    case VP_MESSAGE_COST:
        vp_writer_cost(reader->writer, &reader->message.cost);
        break;
    case VP_MESSAGE_NOTE:
        write_note(reader, reader->message.text, reader->message.text + strlen(reader->message.text) + 1);
        break;
    case VP_MESSAGE_MACHINE:
        if (reader->message.machine.memory_handle != reader->machine.memory_handle)
            map_memory(reader, reader->message.machine.memory_handle);
        reader->machine = reader->message.machine;
        write_machine(reader);
        break;
    case VP_MESSAGE_RESET:
        write_counted(reader, VP_NO_CPU, UINT64_MAX);
        vp_guest_reset(reader->guest);
        memset(reader->sent_programs, 0, reader->machine.vcpus * sizeof reader->sent_programs[0]);
        break;
    default:
        answer_ready(reader, vp_guest_kernel_refused(reader->guest));
    }
    return true;
}

static void write_own_cost(struct reader *reader)
{
    uint64_t cpu = vp_clock(CLOCK_PROCESS_CPUTIME_ID) + reader->wishes.cpu_time;
    vp_writer_cost(reader->writer, &(struct vp_cost){.cpu_time = cpu - reader->cpu_reported});
    reader->cpu_reported = cpu;
}

/* A wake-up costs more than a round of looks at tasks. So the round waits for the next snapshot, where those
 * come at random times, whatever the guest does. */
static uint64_t latest_time_for_waits(const struct reader *reader)
{
    const struct vp_guest_spec *spec = reader->spec;
    bool may_wait = spec->waits == VP_WAITS_RECORDED && spec->kind->sampling == VP_SAMPLED_BY_PAUSES &&
                    reader->waits_due != UINT64_MAX && reader->waits_due > vp_now();
    return reader->waits_due + (may_wait ? 2 * VP_SECOND / spec->frequency : 0);
}

static void await_last_files(struct reader *reader)
{
    for (uint64_t deadline = vp_now() + LAST_WAIT;; vp_guest_take_answer(reader->guest)) {
        vp_guest_stop_waits(reader->guest, deadline);
        if (!reader->wishes.awaits_answer || vp_now() >= deadline ||
            !vp_wait_readable(reader->wishes.socket, deadline))
            return;
    }
}

/* False if the recorder is gone. */
static bool read_messages(struct reader *reader, struct vp_err *err)
{
    for (uint64_t flush_at = 0, tidy_at = vp_now() + TIDY_INTERVAL; reader->waits_due;) {
        struct timespec timeout = vp_until(VP_MIN(flush_at, latest_time_for_waits(reader)));
        struct pollfd fds[] = {{reader->fds.messages, POLLIN, 0},
                               {reader->wishes.awaits_answer ? reader->wishes.socket : -1, POLLIN, 0}};
        ppoll(fds, VP_COUNT(fds), &timeout, NULL);
        if (fds[1].revents)
            vp_guest_take_answer(reader->guest);
        if (fds[0].revents && !take_message(reader))
            break;
        uint64_t now = vp_now();
        if (now >= reader->waits_due)
            reader->waits_due = vp_guest_tend_waits(reader->guest, now);
        if (now < flush_at)
            continue;
        flush_at = now + FLUSH_INTERVAL;
        vp_guest_catch_up(reader->guest);
        write_counted(reader, VP_NO_CPU, now - VP_SECOND);
        if (reader->mapped)
            reader->mapper->tidy(reader->mapped, now);
        /* New processes and each boot bring new addresses, which would pile up for hours. */
        if (reader->spec->endless && now >= tidy_at) {
            vp_writer_restart_segment(reader->writer);
            malloc_trim(0);
            tidy_at = now + TIDY_INTERVAL;
        }
        write_own_cost(reader);
        if (!vp_writer_flush(reader->writer, now, err))
            return false;
    }
    await_last_files(reader);
    vp_guest_finish_waits(reader->guest);
    write_counted(reader, VP_NO_CPU, UINT64_MAX);
    vp_guest_free(reader->guest);
    write_own_cost(reader);
    return vp_writer_finish(reader->writer, vp_now(), err);
}

static int run(void *context, int link)
{
    (void)link;
    struct reader *reader = context;
    const struct vp_guest_spec *spec = reader->spec;
    struct vp_reader_fds fds = reader->fds;
    reader->writer = vp_writer_new(fds.output, false);
    write_machine(reader);
    vp_writer_counter(reader->writer, reader->events++,
                      &(struct vp_counter){"", "", "", .frequency = spec->frequency});
    reader->wishes = (struct vp_wishes){fds.fetcher, write_note, .context = reader};
    struct vp_guest_options options = {
        .memory = {read_memory, reader},
        .finder = {.open = vp_broker_ask, .context = &reader->fds.files},
        .wishes = &reader->wishes,
        .kernel_fd = fds.kernel,
        .kernel_path = spec->kernel,
        .stacks = spec->stack_bytes > 0,
        .stack_limit = spec->stack_limit,
        .names = {write_event, reader},
        .programs = {send_process_program, reader},
        .note = write_note,
        .context = reader,
        .hypervisor_fd = fds.hypervisor,
        .hypervisor = spec->hypervisor,
        .hypervisor_path = spec->hypervisor_path,
        .waits = spec->waits,
        .wait_period = VP_SECOND / spec->hold_frequency,
    };
    struct vp_err err;
    if ((reader->guest = vp_guest_new(&options, &err)))
        read_messages(reader, &err);
    else
        answer_ready(reader, &err);
    return 0;
}

bool vp_reader_start(struct vp_child *child, const struct vp_guest_spec *spec, struct vp_reader_fds fds,
                     const struct vp_hv_mapper *mapper, struct vp_err *err)
{
    VP_FREED struct reader *reader = vp_new(struct reader);
    reader->spec = spec;
    reader->fds = fds;
    reader->mapper = mapper;
    reader->waits_due = UINT64_MAX;
    struct vp_child_options options = {
        .what = "the process that reads the guest",
        .name = "virtprof-reader",
        .run = run,
        .context = reader,
        VP_KEPT(fds.messages, fds.requests, fds.files, fds.fetcher, fds.output, fds.memory, fds.kernel,
                fds.hypervisor),
        .sandbox = vp_sandbox_enter,
        .allowed_ioctl = mapper ? mapper->ioctl : 0,
    };
    return vp_child_start(child, &options, err);
}
