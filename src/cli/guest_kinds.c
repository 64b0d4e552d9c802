#include "cli/guest_kinds.h"

#include "base/conf.h"
#include "base/text.h"
#include "cli/command.h"
#include "guest/xen/host.h"
#include "source/agent/agent.h"
#include "source/kvm/kvm.h"
#include "source/qemu/dump.h"
#include "source/qemu/qemu.h"
#include "source/xen/xen.h"

const struct vp_guest_kind *const vp_guest_kinds[] = {
    &vp_qemu_kind, &vp_kvm_kind, &vp_libvirt_kind, &vp_xen_kind, &vp_agent_kind, &vp_dump_kind, NULL,
};

/* The kind whose name stands before the first colon; or NULL. */
static const struct vp_guest_kind *kind_of(const char *text)
{
    const struct vp_guest_kind *const *kind = vp_guest_kinds;
    while (*kind && !(vp_starts_with(text, (*kind)->name) && text[strlen((*kind)->name)] == ':'))
        kind++;
    return *kind;
}

/* Cuts at the next comma. Two commas stand for one, as in QEMU's own options. */
static char *next_field(char **rest)
{
    char *field = *rest, *comma = field;
    while (comma && (comma = strchr(comma, ',')) && comma[1] == ',') {
        memmove(comma, comma + 1, strlen(comma));
        comma++;
    }
    *rest = comma ? comma + 1 : NULL;
    if (comma)
        *comma = 0;
    return field;
}

static bool parse_option(struct vp_guest_spec *spec, char *option, struct vp_err *err)
{
    static const char *const keys[] = {"name", "kernel", "root", "xen", "disk"};
    const char **fields[] = {&spec->name, &spec->kernel, &spec->root, &spec->hypervisor_path,
                             spec->disks + spec->disk_count};
    const char *key = vp_trim(strsep(&option, "="));
    if (strcmp(key, "disk") == 0 && spec->disk_count++ == VP_MAX_DISKS)
        return vp_fail(err, VP_E_USAGE, NULL, "disk= may be given %d times at most", VP_MAX_DISKS);
    for (size_t i = 0; i < VP_COUNT(keys); i++) {
        if (strcmp(key, keys[i]) == 0) {
            *fields[i] = option && fields[i] != &spec->name ? vp_expand_home(option) : option;
            return (option && *option) ||
                   vp_fail(err, VP_E_USAGE, NULL, "the guest option %s= needs a value", key);
        }
    }
    vp_err_unknown(err, "guest option", key, keys, VP_COUNT(keys));
    return false;
}

static bool parse_way_to_agent(struct vp_guest_spec *spec, struct vp_err *err)
{
    const struct vp_guest_kind *via = kind_of(spec->target);
    spec->via = via && via->open_channel ? via : NULL;
    return spec->via || vp_starts_with(spec->target, "unix:") || vp_starts_with(spec->target, "vsock:") ||
           vp_fail(err, VP_E_USAGE, "write agent:unix:PATH, agent:vsock:PORT or agent:xen:DOMAIN",
                   "unknown way to an agent: '%s'", spec->target);
}

bool vp_guest_spec_parse(char *text, struct vp_guest_spec *spec, struct vp_err *err)
{
    *spec = (struct vp_guest_spec){.kind = kind_of(text)};
    VP_FREED char *typed = vp_strdup(text);
    const char *kind_name = strsep(&text, ":"), *target = next_field(&text);
    if (!target || !*target)
        return vp_fail(err, VP_E_USAGE, "write KIND:TARGET, as in qemu:/run/web.qmp",
                       "--guest '%s' names no guest", typed);
    if (!spec->kind) {
        const char *names[VP_COUNT(vp_guest_kinds) - 1];
        for (size_t i = 0; i < VP_COUNT(names); i++)
            names[i] = vp_guest_kinds[i]->name;
        vp_err_unknown(err, "kind of guest", kind_name, names, VP_COUNT(names));
        return false;
    }
    spec->target = vp_expand_home(target);
    for (char *option; (option = next_field(&text));)
        if (!parse_option(spec, option, err))
            return false;
    for (size_t i = 0; i < spec->disk_count && spec->disk_count > 1; i++)
        if (strcmp(spec->disks[i], "none") == 0)
            return vp_fail(err, VP_E_USAGE, "leave one out; a file of that name is ./none",
                           "disk=none contradicts another disk=");
    spec->hypervisor = spec->hypervisor_path ? &vp_xen_system : NULL;
    if (spec->name && strlen(spec->name) >= sizeof((struct vp_source *)0)->name)
        return vp_fail(err, VP_E_USAGE, "use at most 63 bytes", "the name '%s' is too long", spec->name);
    return spec->kind->sampling != VP_SAMPLED_FROM_INSIDE || parse_way_to_agent(spec, err);
}

uint32_t vp_guest_process(const char *text, struct vp_err *err)
{
    const struct vp_guest_kind *kind = kind_of(text);
    if (kind && kind->process_of)
        return kind->process_of(strchr(text, ':') + 1, err);
    return vp_fail(err, VP_E_USAGE,
                   "give kvm:PID, libvirt:DOMAIN or qemu:QMP_SOCKET; count any other inside it",
                   "'%s' is no guest that runs as a process of this machine", text);
}
