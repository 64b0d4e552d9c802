#include "source/kvm/libvirt.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"

#define ANSWER_LIMIT (20 * VP_SECOND)

struct answer {
    struct vp_err err;
    char uuid[sizeof((struct vp_vmm *)0)->uuid];
};

static bool ask_daemon(const char *name, char *uuid, struct vp_err *err)
{
    void *library = dlopen("libvirt.so.0", RTLD_NOW);
    if (!library)
        return vp_fail(err, VP_E_GONE, "see virtprof guests",
                       "no running guest is called '%s', and libvirt cannot be loaded", name);
    void *(*connect)(const char *) = dlsym(library, "virConnectOpenReadOnly");
    void *(*by_name)(void *, const char *) = dlsym(library, "virDomainLookupByName");
    void *(*by_uuid)(void *, const char *) = dlsym(library, "virDomainLookupByUUIDString");
    void *(*by_id)(void *, int) = dlsym(library, "virDomainLookupByID");
    int (*is_active)(void *) = dlsym(library, "virDomainIsActive");
    int (*get_uuid)(void *, char *) = dlsym(library, "virDomainGetUUIDString");
    const char *(*last_error)(void) = dlsym(library, "virGetLastErrorMessage");
    if (!connect || !by_name || !by_uuid || !by_id || !is_active || !get_uuid || !last_error)
        return vp_fail(err, VP_E_UNSUPPORTED, "give kvm:PID; see virtprof guests", "this libvirt is too old");
    void *connection = connect(NULL);
    if (!connection)
        return vp_fail(err, VP_E_GONE, "see virtprof guests; LIBVIRT_DEFAULT_URI says which daemon is asked",
                       "no running guest is called '%s', and libvirt does not answer: %s", name,
                       last_error());
    uint64_t id;
    void *domain = vp_parse_number(name, 0, INT32_MAX, &id) ? by_id(connection, (int)id) : NULL;
    if (!domain && !(domain = by_name(connection, name)) && !(domain = by_uuid(connection, name)))
        return vp_fail(err, VP_E_GONE, "see virsh list, or virtprof guests", "libvirt has no domain '%s'",
                       name);
    return (is_active(domain) == 1 && get_uuid(domain, uuid) == 0) ||
           vp_fail(err, VP_E_GONE, "start it with virsh start", "the domain '%s' is not running", name);
}

static int answer_on(void *name, int link)
{
    struct answer answer = {0};
    ask_daemon(name, answer.uuid, &answer.err);
    return !vp_write_all(link, &answer, sizeof answer);
}

/* In a process of its own: the library is large, and waits for ever on a daemon that hangs. */
static struct answer ask(const char *name)
{
    struct answer answer = {0};
    struct vp_child child;
    struct vp_child_options options = {.what = "the process that asks libvirt",
                                       .run = answer_on,
                                       .context = (void *)name,
                                       .link_type = SOCK_STREAM,
                                       .death_signal = SIGKILL};
    if (!vp_child_start(&child, &options, &answer.err))
        return answer;
    if (!vp_wait_readable(child.link, vp_now() + ANSWER_LIMIT) ||
        !vp_read_all(child.link, &answer, sizeof answer))
        vp_err_set(&answer.err, VP_E_SYSTEM, "give kvm:PID; see virtprof guests",
                   "no running guest is called '%s', and libvirt does not answer", name);
    close(child.link);
    vp_child_stop(&child, SIGKILL);
    char how[64];
    if (vp_crashed(child.status))
        vp_err_set(&answer.err, VP_E_SYSTEM, "give kvm:PID; see virtprof guests",
                   "the process that asked libvirt about '%s' %s", name, vp_how_it_ended(how, child.status));
    return answer;
}

static size_t count_matches(const vp_vmms *running, const char *key, struct vp_vmm *out)
{
    size_t count = 0;
    VP_EACH (vmm, running) {
        if (vmm->of_libvirt && (strcmp(vmm->name, key) == 0 || strcasecmp(vmm->uuid, key) == 0)) {
            *out = *vmm;
            count++;
        }
    }
    return count;
}

bool vp_libvirt_find(const char *domain, struct vp_vmm *out, struct vp_err *err)
{
    VP_FREED vp_vmms running = {0};
    vp_vmm_find_all(&running);
    size_t count = count_matches(&running, domain, out);
    struct answer answer = count == 1 ? (struct answer){0} : ask(domain);
    if (count != 1 && answer.err.kind == VP_E_NONE)
        count = count_matches(&running, answer.uuid, out);
    if (count > 1)
        return vp_fail(err, VP_E_USAGE, "give kvm:PID; see virtprof guests", "%zu guests answer to '%s'",
                       count, domain);
    if (answer.err.kind != VP_E_NONE)
        *err = answer.err;
    else if (count == 0)
        vp_err_set(err, VP_E_GONE,
                   geteuid() == 0 ? "give an emulated domain a QMP socket, and record it as qemu:QMP_SOCKET"
                                  : "run as root",
                   "the domain '%s' runs, but is not a KVM guest that can be seen here", domain);
    return count == 1;
}
