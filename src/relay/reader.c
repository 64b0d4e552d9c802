#include "relay/reader.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "guest/guest.h"
#include "relay/broker.h"
#include "relay/messages.h"
#include "relay/sandbox.h"
#include "store/writer.h"

#define FLUSH_INTERVAL (200 * VP_MILLISECOND)

struct reader {
    const struct vp_guest_spec *spec;
    struct vp_reader_fds fds;
    const struct vp_hv_mapper *mapper;
    void *mapped;
    struct vp_writer *writer;
    struct vp_guest *guest;
    struct vp_message_machine machine;
    char release[128];
    uint64_t cpu_reported;
    struct vp_capture_plan sent_plans[VP_MAX_VCPUS];
    union {
        struct vp_snapshot snapshot;
        struct vp_lost lost;
        struct vp_cost cost;
        struct vp_message_machine machine;
        char text[2048];
    } message;
};

static bool send_request(const struct reader *reader, const struct vp_request *request)
{
    return TEMP_FAILURE_RETRY(send(reader->fds.requests, request, sizeof *request, MSG_NOSIGNAL)) ==
           sizeof *request;
}

static bool read_hypervisor(void *context, uint64_t address, void *out, size_t count)
{
    return vp_read_at(((const struct reader *)context)->fds.memory, address, out, count);
}

static bool read_memory(void *context, uint64_t address, void *out, size_t count)
{
    const struct reader *reader = context;
    if (reader->mapped)
        return reader->mapper->read(reader->mapped, address, out, count);
    if (reader->fds.memory >= 0)
        return vp_ram_map_read(&reader->machine.ram, &(struct vp_guest_memory){read_hypervisor, context},
                               address, out, count);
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
        reader->fds.memory = vp_broker_receive(reader->fds.requests);
    reader->mapped = reader->fds.memory >= 0 ? reader->mapper->open(reader->fds.memory, handle) : NULL;
}

static void write_note(void *context, const char *text, const char *remedy)
{
    vp_writer_note(((struct reader *)context)->writer, &(struct vp_note){0, text, remedy ? remedy : ""});
}

static void write_machine(struct reader *reader)
{
    vp_writer_machine(reader->writer, 0,
                      &(struct vp_machine){"", "", reader->release, reader->machine.method,
                                           reader->machine.vcpus, reader->spec->frequency});
}

static void on_snapshot(struct reader *reader, const struct vp_snapshot *snapshot)
{
    struct vp_sample sample;
    uint32_t vcpu = snapshot->state.vcpu;
    vp_guest_resolve(reader->guest, snapshot, &sample);
    if (!(snapshot->state.flags & VP_VCPU_WARM_UP))
        vp_writer_sample(reader->writer, &sample);
    struct vp_capture_plan plan = vp_guest_plan(reader->guest, vcpu);
    if (memcmp(&plan, &reader->sent_plans[vcpu], sizeof plan) != 0) {
        reader->sent_plans[vcpu] = plan;
        send_request(reader, &(struct vp_request){VP_REQUEST_PLAN, .plan = {vcpu, plan}});
    }
    const char *release = vp_guest_release(reader->guest);
    if (*release && strncmp(release, reader->release, sizeof reader->release - 1) != 0) {
        snprintf(reader->release, sizeof reader->release, "%s", release);
        write_machine(reader);
    }
}

static void answer_ready(struct reader *reader, const struct vp_err *refusal)
{
    struct vp_request request = {VP_REQUEST_READY, .refusal = {VP_E_NONE}};
    if (refusal)
        request.refusal = *refusal;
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
    case VP_MESSAGE_LOST:
        vp_writer_lost(reader->writer, &reader->message.lost);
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
        vp_guest_reset(reader->guest);
        memset(reader->sent_plans, 0, reader->machine.vcpus * sizeof reader->sent_plans[0]);
        break;
    default:
        answer_ready(reader, vp_guest_kernel_refused(reader->guest));
    }
    return true;
}

static void write_own_cost(struct reader *reader)
{
    uint64_t cpu = vp_clock(CLOCK_PROCESS_CPUTIME_ID);
    vp_writer_cost(reader->writer, &(struct vp_cost){.cpu_time = cpu - reader->cpu_reported});
    reader->cpu_reported = cpu;
}

/* False if the recorder is gone. */
static bool read_messages(struct reader *reader, struct vp_err *err)
{
    for (uint64_t flush_at = 0;;) {
        struct timespec timeout = vp_until(flush_at);
        if (ppoll(&(struct pollfd){reader->fds.messages, POLLIN, 0}, 1, &timeout, NULL) > 0 &&
            !take_message(reader))
            break;
        uint64_t now = vp_now();
        if (now < flush_at)
            continue;
        flush_at = now + FLUSH_INTERVAL;
        if (reader->mapped)
            reader->mapper->tidy(reader->mapped, now);
        write_own_cost(reader);
        if (!vp_writer_flush(reader->writer, now, err))
            return false;
    }
    write_own_cost(reader);
    return vp_writer_finish(reader->writer, vp_now(), err);
}

void vp_reader_run(const struct vp_guest_spec *spec, struct vp_reader_fds fds,
                   const struct vp_hv_mapper *mapper)
{
    VP_FREED struct reader *reader = vp_new(struct reader);
    reader->spec = spec;
    reader->fds = fds;
    reader->mapper = mapper;
    vp_close_all_but((int[]){fds.messages, fds.requests, fds.files, fds.output, fds.memory, fds.kernel}, 6);
    reader->writer = vp_writer_new(fds.output, false);
    write_machine(reader);
    vp_writer_counter(reader->writer, 0, &(struct vp_counter){"", "", "", spec->frequency, 0});
    struct vp_guest_options options = {
        .memory = {read_memory, reader},
        .finder = {vp_broker_ask, &reader->fds.files},
        .kernel_fd = fds.kernel,
        .kernel_path = spec->kernel,
        .stacks = spec->stack_bytes > 0,
        .note = write_note,
        .context = reader,
    };
    struct vp_err err;
    if (vp_sandbox_enter_allowing(mapper ? mapper->ioctl : 0, &err) &&
        (reader->guest = vp_guest_new(&options, &err)))
        read_messages(reader, &err);
    else
        answer_ready(reader, &err);
}
