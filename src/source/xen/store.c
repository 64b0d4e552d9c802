#include "source/xen/store.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <termios.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/remedy.h"
#include "base/socket.h"
#include "base/text.h"
#include "source/xen/hypercall.h"

enum { DIRECTORY = 1, READ = 2, WATCH = 4, MAX_PAYLOAD = 4096, MAX_CONSOLES = 32 };
#define PATIENCE (5 * VP_SECOND)

struct header {
    uint32_t type, request, transaction, length;
};

struct store {
    int fd;
    size_t length;
    char answer[MAX_PAYLOAD + 1];
};

static void store_drop(struct store *store)
{
    vp_fd_drop(&store->fd);
}

static bool connect_store(struct store *store, struct vp_err *err)
{
    store->fd = vp_connect_unix("/run/xenstored/socket", NULL, err);
    if (store->fd < 0) /* it may live in a domain of its own */
        store->fd = open("/dev/xen/xenbus", O_RDWR | O_CLOEXEC);
    return store->fd >= 0 ||
           vp_fail_errno(err, VP_REMEDY("run as root, with xenstored running", "run with xenstored running"),
                         "cannot reach the XenStore");
}

static bool send_request(struct store *store, uint32_t type, const char *payload, size_t length)
{
    struct header header = {.type = type, .length = (uint32_t)length};
    memcpy(store->answer, &header, sizeof header);
    memcpy(store->answer + sizeof header, payload, length);
    if (store->fd < 0 || !vp_write_all(store->fd, store->answer, sizeof header + header.length) ||
        !vp_wait_readable(store->fd, vp_now() + PATIENCE) ||
        !vp_read_all(store->fd, &header, sizeof header) || header.length > MAX_PAYLOAD ||
        !vp_read_all(store->fd, store->answer, header.length)) {
        store_drop(store); /* a late answer must not be taken for the next one */
        return false;
    }
    store->length = header.length;
    store->answer[header.length] = 0;
    return header.type == type;
}

static bool ask(struct store *store, uint32_t type, const char *path)
{
    return send_request(store, type, path, strlen(path) + 1);
}

int vp_xen_watch_domains(void)
{
    static const char path_and_token[] = "@introduceDomain\0virtprof";
    VP_SCOPED(store_drop) struct store store = {.fd = -1};
    return vp_xen_is_dom0() && connect_store(&store, &(struct vp_err){0}) &&
                   send_request(&store, WATCH, path_and_token, sizeof path_and_token)
               ? vp_fd_move(&store.fd)
               : -1;
}

/* "" if there is none. Valid until the next question. */
static const char *read_key(struct store *store, unsigned domain, const char *key)
{
    VP_FREED char *path = vp_format("/local/domain/%u/%s", domain, key);
    return ask(store, READ, path) ? store->answer : "";
}

static int compare_ids(const void *left, const void *right)
{
    return VP_COMPARE(((const struct vp_xen_listed *)left)->id, ((const struct vp_xen_listed *)right)->id);
}

bool vp_xen_list_domains(vp_xen_list *out, struct vp_err *err)
{
    VP_SCOPED(store_drop) struct store store = {.fd = -1};
    if (!connect_store(&store, err))
        return false;
    if (!ask(&store, DIRECTORY, "/local/domain"))
        return vp_fail(err, VP_E_SYSTEM, "give the domain's id", "the XenStore does not list its domains");
    uint64_t id;
    for (const char *entry = store.answer; entry < store.answer + store.length; entry += strlen(entry) + 1)
        if (vp_parse_number(entry, 1, VP_XEN_FIRST_RESERVED - 1, &id))
            vp_vec_push(out, (struct vp_xen_listed){.id = (uint16_t)id});
    VP_EACH (domain, out)
        snprintf(domain->name, sizeof domain->name, "%s", read_key(&store, domain->id, "name"));
    vp_vec_sort(out, compare_ids);
    return true;
}

bool vp_xen_find_domain(const char *target, struct vp_xen_listed *out, struct vp_err *err)
{
    uint64_t id = 0;
    bool by_id = vp_parse_number(target, 0, VP_XEN_FIRST_RESERVED - 1, &id);
    if (by_id ? id == 0 : strcmp(target, "Domain-0") == 0)
        return vp_fail(err, VP_E_USAGE, "record it with -a", "dom0 is the host, not a guest");
    VP_FREED vp_xen_list domains = {0};
    if (!vp_xen_list_domains(&domains, err) && !by_id)
        return false;
    struct vp_suggestion suggestion = {.typed = target};
    *out = (struct vp_xen_listed){.id = (uint16_t)id};
    VP_EACH (domain, &domains) {
        if (by_id ? domain->id == id : strncmp(domain->name, target, sizeof domain->name - 1) == 0)
            *out = *domain;
        vp_suggest(&suggestion, domain->name);
    }
    VP_FREED char *remedy = suggestion.best ? vp_format("did you mean '%s'?", suggestion.best)
                                            : vp_strdup("virtprof guests lists them");
    return out->id != 0 || vp_fail(err, VP_E_GONE, remedy, "there is no Xen domain '%s'", target);
}

/* blkback's `params` is the path of a raw image. The device model's has the format in front. */
static void add_disks(struct store *store, const char *backend, uint16_t domain, struct vp_disk_source *out)
{
    VP_FREED char *folder = vp_format("/local/domain/0/backend/%s/%u", backend, domain);
    if (!ask(store, DIRECTORY, folder))
        return;
    struct store devices = *store;
    for (const char *device = devices.answer; device < devices.answer + devices.length;
         device += strlen(device) + 1) {
        VP_FREED char *key = vp_format("backend/%s/%u/%s/params", backend, domain, device);
        const char *params = read_key(store, 0, key), *path = params + strcspn(params, ":/");
        path += *path == ':';
        if (*path == '/')
            vp_disk_source_add(out, path, NULL, !vp_starts_with(params, "qcow2:"));
    }
}

void vp_xen_list_disks(uint16_t domain, struct vp_disk_source *out)
{
    VP_SCOPED(store_drop) struct store store = {.fd = -1};
    uint64_t pid;
    if (!connect_store(&store, &(struct vp_err){0}))
        return;
    add_disks(&store, "vbd", domain, out);
    add_disks(&store, "qdisk", domain, out);
    if (vp_parse_number(read_key(&store, domain, "image/device-model-pid"), 1, INT32_MAX, &pid))
        out->pid = (uint32_t)pid;
}

/* Only keys that the domain cannot write are read: it must not choose what we open. */
static const char *terminal_of(struct store *store, uint16_t domain, const char *channel)
{
    for (unsigned i = 1; i < MAX_CONSOLES; i++) {
        VP_FREED char *name = vp_format("backend/console/%u/%u/name", domain, i);
        VP_FREED char *tty = vp_format("device/console/%u/tty", i);
        if (strcmp(read_key(store, 0, name), channel) == 0)
            return read_key(store, domain, tty);
    }
    return read_key(store, domain, "console/tty");
}

int vp_xen_open_channel(const char *target, const char *channel, char name[static 64], struct vp_err *err)
{
    static const char terminals[] = "/dev/pts/";
    VP_SCOPED(vp_xen_close) struct vp_xen xen = {.fd = -1};
    VP_SCOPED(store_drop) struct store store = {.fd = -1};
    struct vp_xen_listed domain;
    if (!vp_xen_open(&xen, err) || !vp_xen_find_domain(target, &domain, err) || !connect_store(&store, err))
        return -1;
    memcpy(name, domain.name, sizeof domain.name);
    const char *path = terminal_of(&store, domain.id, channel);
    uint64_t number;
    if (!vp_starts_with(path, terminals) ||
        !vp_parse_number(path + strlen(terminals), 0, INT32_MAX, &number)) {
        vp_err_set(err, VP_E_GONE, "check that the domain runs, and xenconsoled too",
                   "Xen domain '%s' has no console", target);
        return -1;
    }
    VP_CLOSED int fd = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios settings;
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0 || tcgetattr(fd, &settings) != 0) {
        vp_err_set_errno(err, "let nothing else use it", "cannot open %s, the console of Xen domain '%s'",
                         path, target);
        return -1;
    }
    cfmakeraw(&settings);
    tcsetattr(fd, TCSAFLUSH, &settings);
    return vp_fd_move(&fd);
}
