#include "host/jvm.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/proc.h"

#define PATIENCE (20 * VP_SECOND)
enum { MAX_ANSWER = 4096, MAX_COUNTER_BYTES = 2 << 20, MAX_OPTION_BYTES = 4 << 20, MAX_MAP_BYTES = 1 << 30 };

/* The command line and the environment, which may both hold options. */
static char *read_options(const struct vp_host_process *process)
{
    struct vp_buffer text = {0};
    static const char *const files[] = {"environ", "cmdline"};
    for (size_t i = 0; i < VP_COUNT(files); i++) {
        VP_CLOSED int fd = vp_openf(O_RDONLY, "/proc/%u/%s", process->generator.tid, files[i]);
        while (text.count < MAX_OPTION_BYTES && vp_read_some(fd, &text, 64 * VP_KIB) > 0) {
        }
    }
    VP_EACH (byte, &text)
        *byte = *byte ? *byte : ' ';
    return vp_buffer_text(&text);
}

static void set_frame_pointers(struct vp_host_process *process, bool kept)
{
    process->generator.frame_pointers = kept ? VP_FRAME_POINTERS_KEPT : VP_FRAME_POINTERS_OMITTED;
}

void vp_jvm_init(struct vp_jvm *jvm, struct vp_host_process *process)
{
    VP_FREED char *options = read_options(process);
    *jvm = (struct vp_jvm){.socket = -1};
    process->generator.jvm = VP_JVM_IDLE;
    set_frame_pointers(process, strstr(options, "-XX:+PreserveFramePointer"));
}

/* The first of the capabilities that it publishes among its counters: '1', '0', or 0 if it has no counters.
 */
static char published_attachability(const struct vp_host_process *process)
{
    static const char name[] = "sun.rt.jvmCapabilities";
    VP_FREED char *maps = vp_proc_maps(process->generator.pid, process->generator.tid);
    struct vp_proc_region region;
    for (char *rest = maps; rest && vp_proc_next_region(&rest, &region);) {
        size_t size = (size_t)VP_MIN(region.end - region.start, (uint64_t)MAX_COUNTER_BYTES);
        VP_FREED char *bytes = strstr(region.path, "/hsperfdata_") ? vp_alloc(size + 16, 1) : NULL;
        const char *at = bytes && vp_read_process(process->generator.tid, region.start, bytes, size)
                             ? memmem(bytes, size, name, sizeof name)
                             : NULL;
        for (size_t padding = 0; at && padding < 8; padding++)
            if (at[sizeof name + padding])
                return at[sizeof name + padding];
    }
    return 0;
}

/* A JVM that cannot attach would print all its threads in answer to the signal. */
static const char *why_not_attachable(const struct vp_host_process *process)
{
    VP_FREED char *options = read_options(process);
    char published = published_attachability(process);
    if (published == '0' || (!published && strstr(options, "-XX:+DisableAttachMechanism")))
        return "it runs with -XX:+DisableAttachMechanism";
    if (!published &&
        (strstr(options, " @") || strstr(options, "-XX:Flags") || strstr(options, "-XX:VMOptionsFile")))
        return "it has options in a file, which may forbid that";
    return NULL;
}

/* Until this thread runs, the signal would kill the JVM or be lost. */
static bool awaits_signals(const struct vp_host_process *process)
{
    vp_ids threads = {0};
    struct vp_proc_status status;
    bool found = false;
    vp_proc_threads(process->generator.pid, &threads);
    for (size_t i = 0; i < threads.count && !found; i++)
        found = vp_proc_status(process->generator.pid, threads.at[i], &status) &&
                strcmp(status.name, "Signal Dispatch") == 0;
    vp_vec_free(&threads);
    return found && process->catches_quit;
}

static void remove_file(const struct vp_host_process *process, const char *format)
{
    VP_FREED char *name = vp_format(format, process->generator.inner_pid);
    unlinkat(process->tmp, name, 0);
}

static void become(struct vp_jvm *jvm, struct vp_host_process *process, int state)
{
    if (process->generator.jvm == VP_JVM_SIGNALLED)
        remove_file(process, ".attach_pid%u");
    process->generator.jvm = state;
    jvm->deadline = vp_now() + PATIENCE;
    jvm->answer.count = 0;
    if (state != VP_JVM_ASKED)
        vp_fd_drop(&jvm->socket);
}

static bool refuse(struct vp_jvm *jvm, struct vp_host_process *process, const char *why)
{
    process->generator.jvm_refusal = why;
    become(jvm, process, VP_JVM_REFUSED);
    return false;
}

static void send_signal(struct vp_jvm *jvm, struct vp_host_process *process)
{
    const char *why = why_not_attachable(process);
    VP_FREED char *name = vp_format(".attach_pid%u", process->generator.inner_pid);
    if (!why)
        unlinkat(process->tmp, name, 0);
    VP_CLOSED int marker =
        why ? -1 : openat(process->tmp, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (marker >= 0)
        become(jvm, process, VP_JVM_SIGNALLED);
    if (marker < 0 || fchown(marker, process->user, (gid_t)-1) != 0 ||
        kill((pid_t)process->generator.pid, SIGQUIT) != 0)
        refuse(jvm, process, why ? why : "its /tmp is not writable, or it is another user's");
}

/* Only to a socket that is the JVM's own. */
static int connect_to(const struct vp_host_process *process)
{
    VP_FREED char *name = vp_format(".java_pid%u", process->generator.inner_pid);
    VP_CLOSED int handle = openat(process->tmp, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (handle < 0 || fstat(handle, &status) != 0 || !S_ISSOCK(status.st_mode) ||
        status.st_uid != process->user)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", handle);
    VP_CLOSED int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    bool connected = connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                     getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
                     (uint32_t)peer.pid == process->generator.pid;
    return connected ? vp_fd_move(&fd) : -1;
}

static void ask(struct vp_jvm *jvm, struct vp_host_process *process)
{
    /* The protocol's version, a command and three arguments. */
    static const char flag[] = "1\0printflag\0PreserveFramePointer\0\0",
                      map[] = "1\0jcmd\0Compiler.perfmap\0\0";
    VP_FREED char *name = vp_format("perf-%u.map", process->generator.inner_pid);
    if (!jvm->knows_flags)
        jvm->keeps_map = faccessat(process->tmp, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    process->generator.jvm_asked = vp_now();
    send(jvm->socket, jvm->knows_flags ? map : flag, jvm->knows_flags ? sizeof map : sizeof flag,
         MSG_NOSIGNAL);
    become(jvm, process, VP_JVM_ASKED);
}

static bool read_map(struct vp_jvm *jvm, struct vp_host_process *process, struct vp_perfmap *map)
{
    VP_FREED char *name = vp_format("perf-%u.map", process->generator.inner_pid);
    bool refused;
    VP_CLOSED int fd = vp_open_code_names(process->tmp, name, process->user, &refused);
    if (fd < 0)
        return refuse(jvm, process, "it wrote no map to its /tmp");
    VP_SCOPED(vp_buffer_free) struct vp_buffer unread = {0};
    for (size_t pieces = 0; !map->full && unread.count < VP_MIB && pieces < MAX_MAP_BYTES / VP_MIB &&
                            vp_read_some(fd, &unread, VP_MIB) > 0;
         pieces++)
        vp_buffer_consume(&unread, vp_perfmap_add(map, (char *)unread.at, unread.count));
    if (!jvm->keeps_map)
        remove_file(process, "perf-%u.map");
    return true;
}

static bool take_answer(struct vp_jvm *jvm, struct vp_host_process *process, struct vp_perfmap *map)
{
    ssize_t count;
    while ((count = vp_read_some(jvm->socket, &jvm->answer, MAX_ANSWER)) > 0 &&
           jvm->answer.count < MAX_ANSWER) {
    }
    if (count < 0 && errno == EAGAIN)
        return false;
    const char *answer = vp_buffer_text(&jvm->answer);
    bool about_flag = !jvm->knows_flags, done = strncmp(answer, "0\n", 2) == 0, silent = !*answer;
    if (about_flag && done)
        set_frame_pointers(process, strstr(answer, ":+"));
    jvm->knows_flags = true;
    become(jvm, process, VP_JVM_IDLE);
    if (about_flag || silent) /* a JVM that exits gives no answer */
        return false;
    return done ? read_map(jvm, process, map)
                : refuse(jvm, process, "it has no Compiler.perfmap, which came with Java 16");
}

bool vp_jvm_step(struct vp_jvm *jvm, struct vp_host_process *process, struct vp_perfmap *map)
{
    if (process->generator.jvm == VP_JVM_REFUSED)
        return false;
    if (jvm->deadline && vp_now() > jvm->deadline &&
        (process->generator.jvm != VP_JVM_IDLE || !jvm->knows_flags))
        return refuse(jvm, process, "it does not answer, or does not catch SIGQUIT");
    if (process->generator.jvm == VP_JVM_ASKED)
        return take_answer(jvm, process, map);
    if (!vp_host_process_refresh(process))
        return false;
    if (!jvm->deadline)
        jvm->deadline = vp_now() + PATIENCE;
    if ((jvm->socket = connect_to(process)) >= 0)
        ask(jvm, process);
    else if (process->generator.jvm == VP_JVM_IDLE && !jvm->knows_flags && awaits_signals(process))
        send_signal(jvm, process);
    return false;
}

void vp_jvm_free(struct vp_jvm *jvm, struct vp_host_process *process)
{
    if (process->generator.jvm == VP_JVM_ASKED && jvm->knows_flags && !jvm->keeps_map)
        remove_file(process, "perf-%u.map");
    become(jvm, process, VP_JVM_REFUSED);
    vp_buffer_free(&jvm->answer);
}
