/* The way from a task to its cgroup's name. The first task is in the root cgroup, which has files in it even
 * if it is not mounted. */
#include "guest/linux/derive/steps.h"

enum { SET_WORDS = 40, CGROUP_BYTES = 1024, NODE_BYTES = 256 };

/* A node has its parent, its name and its place in its parent's tree side by side. */
static bool has_named_child(const struct vp_derivation *d, uint64_t node)
{
    return VP_FIRST(at, 0, NODE_BYTES, d->word,
                    vp_word_at(d, vp_word_at(d, node, at), -2 * d->word) == node &&
                        vp_printable_length(d, vp_word_at(d, vp_word_at(d, node, at), -d->word))) >= 0;
}

/* The offset of the parent, if this is the node of the root cgroup, whose name is empty; otherwise -1. */
static int parent_in_root_node(const struct vp_derivation *d, uint64_t node, uint64_t cgroup)
{
    if (node - cgroup < CGROUP_BYTES || vp_offset_of(d, node, NODE_BYTES, cgroup) < 0 ||
        !has_named_child(d, node))
        return -1;
    return VP_FIRST(at, 0, NODE_BYTES, d->word,
                    !vp_word_at(d, node, at) && vp_text_is(d, vp_word_at(d, node, at + d->word), ""));
}

/* A cgroup starts with a state, which starts with a pointer to the cgroup. */
static bool is_cgroup(const struct vp_derivation *d, uint64_t address)
{
    return address && vp_word_at(d, address, 0) == address && !vp_word_at(d, address, d->word);
}

/* In a set of cgroups, the unified one follows the controllers' states, a count, and a set: here, the same.
 */
static int find_unified(const struct vp_derivation *d, uint64_t set)
{
    int own = vp_offset_of(d, set, SET_WORDS * d->word, set);
    return own >= d->word && is_cgroup(d, vp_word_at(d, set, own + d->word)) ? own + d->word : -1;
}

static bool derive_layout(struct vp_derivation *d)
{
    int word = d->word;
    int member = VP_ONLY(at, vp_settled(d, VP_F_TASK_NAME), VP_TASK_BYTES, word,
                         vp_word_at(d, d->init_task, at) == vp_word_at(d, d->tasks[VP_KTHREADD], at) &&
                             find_unified(d, vp_word_at(d, d->init_task, at)) >= 0);
    if (!vp_settle_word(d, VP_F_TASK_CGROUPS, member))
        return false;
    uint64_t set = vp_word_at(d, d->init_task, member);
    int unified = find_unified(d, set), controllers_end = unified - 2 * word;
    uint64_t root = vp_word_at(d, set, unified);
    int node =
        VP_FIRST(at, 0, CGROUP_BYTES, word, parent_in_root_node(d, vp_word_at(d, root, at), root) >= 0);
    int parent = node < 0 ? -1 : parent_in_root_node(d, vp_word_at(d, root, node), root);
    return VP_FIRST(at, 0, controllers_end, word, !is_cgroup(d, vp_word_at(d, vp_word_at(d, set, at), 0))) <
               0 &&
           vp_settle(d, VP_F_CGROUPS_CONTROLLERS, 0, controllers_end) &&
           vp_settle_word(d, VP_F_CONTROLLER_CGROUP, 0) && vp_settle_word(d, VP_F_CGROUPS_UNIFIED, unified) &&
           vp_settle_word(d, VP_F_CGROUP_NODE, node) && vp_settle_word(d, VP_F_NODE_PARENT, parent) &&
           vp_settle_word(d, VP_F_NODE_NAME, parent + word);
}

bool vp_derive_cgroups(struct vp_derivation *d)
{
    if (!vp_ksyms_address(d->symbols, "cgroup_fork")) /* built without them */
        return true;
    if (!d->described && !derive_layout(d))
        return false;
    d->kernel->at.init_cgroups = vp_peek(d->kernel, d->init_task, VP_F_TASK_CGROUPS);
    return true;
}
