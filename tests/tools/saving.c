/* Linked with virtprof's own commands, this makes a virtprof that saves its one guest's snapshots to
 * descriptor 9, as saved.h describes. */
#include "base/child.h"
#include "guest/guest.h"
#include "tools/saved.h"

enum { SAVED_FD = 9 };

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
WRAP(vp_child_start);
WRAP(vp_guest_open);
WRAP(vp_guest_resolve);

static struct vp_guest *outermost; /* a hypervisor's domains are guests too */
static struct vp_guest_memory memory;

bool __wrap_vp_child_start(struct vp_child *child, const struct vp_child_options *options, struct vp_err *err)
{
    struct vp_child_options more = *options;
    VP_FREED int *kept = vp_alloc(++more.kept_count, sizeof *kept);
    for (size_t i = 0; i < more.kept_count; i++)
        kept[i] = i < options->kept_count ? options->kept[i] : SAVED_FD;
    more.kept = kept;
    return __real_vp_child_start(child, &more, err);
}

static bool read_and_save(void *context, uint64_t address, void *out, size_t count)
{
    bool read = memory.read(context, address, out, count);
    if (read)
        save(SAVED_FD, SAVED_READ, &address, sizeof address, out, count);
    return read;
}

struct vp_guest *__wrap_vp_guest_open(const struct vp_guest_system *const *systems,
                                      const struct vp_guest_options *options, struct vp_err *err)
{
    if (outermost)
        return __real_vp_guest_open(systems, options, err);
    struct vp_guest_options saving = *options;
    memory = options->memory;
    saving.memory.read = read_and_save;
    return outermost = __real_vp_guest_open(systems, &saving, err);
}

bool __wrap_vp_guest_resolve(struct vp_guest *guest, const struct vp_snapshot *snapshot,
                             struct vp_sample *out)
{
    if (guest == outermost)
        save(SAVED_FD, SAVED_SNAPSHOT, snapshot, vp_snapshot_size(snapshot), NULL, 0);
    return __real_vp_guest_resolve(guest, snapshot, out);
}
// NOLINTEND(bugprone-reserved-identifier)
