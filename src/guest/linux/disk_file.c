#include "guest/linux/disk_file.h"

#include "base/file.h"
#include "base/text.h"
#include "guest/linux/verify.h"
#include "object/search.h"

#define FIRST_RETRY VP_SECOND
#define LAST_RETRY (32 * VP_SECOND)
#define DEBUG_FOLDER "/usr/lib/debug"

static void ask(struct vp_disk_file *fetch, enum vp_disk_action action)
{
    fetch->wish.request.action = action;
    vp_wish_make(fetch->options->wishes, &fetch->wish, fetch->stage == VP_FETCH_FILE);
}

static void finish(struct vp_disk_file *fetch)
{
    fetch->stage = VP_FETCH_DONE;
    fetch->is_awaited = false;
    fetch->retry_period = VP_MAX(FIRST_RETRY, VP_MIN(2 * fetch->retry_period, LAST_RETRY));
    fetch->retry_at = vp_now() + fetch->retry_period;
}

/* Path number `number` at which the sought file may be, for the caller to free; or NULL. */
static char *debug_path(const struct vp_disk_file *fetch, unsigned number)
{
    if (number == 0) {
        VP_FREED char *by_id = vp_build_id_path(&fetch->sought.build_id, ".debug");
        return vp_format(DEBUG_FOLDER "/%s", by_id);
    }
    if (fetch->stage == VP_FETCH_DEBUG_FILE)
        return vp_debug_link_path(fetch->image.path, &fetch->link, number - 1);
    return number == 1 ? vp_strdup(fetch->sought.path) : NULL;
}

static void try_next_place(struct vp_disk_file *fetch)
{
    for (size_t count = fetch->anchors.count; count > 0;) {
        size_t number = fetch->next_place++;
        VP_FREED char *path = debug_path(fetch, (unsigned)(number / count));
        if (!path)
            break;
        if ((number >= count || fetch->sought.build_id.length > 0) &&
            vp_anchor_place(&fetch->anchors.at[number % count], path, &fetch->wish.request.place)) {
            ask(fetch, VP_FROM_DISK);
            return;
        }
    }
    finish(fetch);
}

static void seek_debug_file(struct vp_disk_file *fetch, const struct vp_build_id *build_id, const char *path)
{
    free((char *)fetch->sought.path);
    fetch->sought = (struct vp_image){.path = vp_strdup(path), .build_id = *build_id};
    fetch->wish.request = (struct vp_disk_request){.build_id = *build_id, .is_debug_file = true};
    fetch->next_place = 0;
    ask(fetch, VP_FROM_CACHE);
}

/* dwz moves what several debug files have in common into another. Only the views read that. */
static void seek_shared_dwarf(struct vp_disk_file *fetch, const struct vp_elf *elf)
{
    char path[1024];
    struct vp_build_id build_id;
    if (!vp_elf_alt_link(elf, path, &build_id)) {
        finish(fetch);
        return;
    }
    fetch->stage = VP_FETCH_SHARED_DWARF;
    fetch->is_awaited = false;
    seek_debug_file(fetch, &build_id, path);
}

static void take_debug_file(struct vp_disk_file *fetch, int fd)
{
    VP_CLOSED int copy = fd;
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    struct vp_debug_link link = fetch->link;
    if (fd < 0 || !vp_is_copy_of(fd, &fetch->sought, &link) || !vp_elf_open_fd(&elf, fd) ||
        !vp_elf_is_filled(&elf) ||
        (!vp_elf_section(&elf, ".symtab") && !vp_elf_section(&elf, ".debug_str"))) {
        try_next_place(fetch);
        return;
    }
    if (fetch->wish.request.action == VP_FROM_DISK)
        vp_wishes_keep(fetch->options->wishes, &fetch->sought.build_id, true);
    if (fetch->stage == VP_FETCH_SHARED_DWARF) {
        finish(fetch);
        return;
    }
    fetch->debug_fd = vp_fd_move(&copy);
    fetch->arrivals++;
    seek_shared_dwarf(fetch, &elf);
}

/* `elf` is NULL if the file did not come. */
static void go_on_to_debug_file(struct vp_disk_file *fetch, const struct vp_elf *elf)
{
    bool was_sought = fetch->has_sought_debug_file && (!elf || fetch->debug_fd >= 0);
    fetch->has_sought_debug_file = true;
    if (elf && vp_elf_section(elf, ".debug_line") && fetch->has_symbols) {
        seek_shared_dwarf(fetch, elf);
    } else if (was_sought || (fetch->image.build_id.length == 0 && !fetch->link.name[0])) {
        finish(fetch);
    } else {
        fetch->stage = VP_FETCH_DEBUG_FILE;
        fetch->is_awaited &= !fetch->has_symbols;
        seek_debug_file(fetch, &fetch->image.build_id, fetch->image.path);
    }
}

static void learn_headers(struct vp_disk_file *fetch, const struct vp_elf *elf)
{
    fetch->image.build_id = elf->build_id;
    fetch->link = vp_elf_debug_link(elf);
    fetch->has_symbols = vp_elf_section(elf, ".symtab") != NULL;
}

/* The build id vouches for a copy only together with the pages that memory has. Without one, some must match.
 */
static bool is_the_file(struct vp_disk_file *fetch, const struct vp_elf *elf, int fd,
                        enum vp_disk_status status)
{
    bool has_id = fetch->image.build_id.length > 0, from_cache = fetch->wish.request.action == VP_FROM_CACHE;
    if ((has_id && !vp_build_id_equal(&elf->build_id, &fetch->image.build_id)) || !vp_elf_is_filled(elf))
        return false;
    enum vp_likeness likeness = vp_compare_with_memory(fetch->kernel, &fetch->identity, fd);
    bool exact = status == VP_DISK_COPIED && elf->bytes.size == fetch->identity.size &&
                 (likeness == VP_ALIKE || (likeness == VP_UNTOLD && has_id));
    if (!exact && (from_cache || !has_id || likeness < VP_ALIKE))
        return false;
    fetch->is_exact = exact;
    return true;
}

static bool may_be_on_disk(const struct vp_disk_file *fetch)
{
    return fetch->storage != VP_STORED_ELSEWHERE && fetch->place.inode != 0;
}

static void take_file(struct vp_disk_file *fetch, const struct vp_disk_answer *answer, int fd)
{
    VP_CLOSED int copy = fd;
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    bool from_disk = fetch->wish.request.action == VP_FROM_DISK;
    bool verified = fd >= 0 && vp_elf_open_fd(&elf, fd) && is_the_file(fetch, &elf, fd, answer->status);
    if (verified) {
        learn_headers(fetch, &elf);
        if (from_disk && fetch->is_exact)
            vp_wishes_keep(fetch->options->wishes, &elf.build_id, false);
        vp_fd_drop(&fetch->fd);
        fetch->fd = vp_fd_move(&copy);
        fetch->arrivals++;
    } else if (!from_disk && may_be_on_disk(fetch)) {
        ask(fetch, VP_FROM_DISK);
        return;
    }
    fetch->status = (uint8_t)(!from_disk ? fetch->status : fd >= 0 ? VP_DISK_NO_FILE : answer->status);
    if (answer->trouble.kind != VP_E_NONE && !fetch->trouble)
        *(fetch->trouble = vp_new(struct vp_err)) = answer->trouble;
    if (fetch->storage == VP_STORED_ON_DISK)
        vp_disk_file_complain(fetch);
    go_on_to_debug_file(fetch, verified ? &elf : NULL);
}

static void answered(struct vp_wish *wish, const struct vp_disk_answer *answer, int fd)
{
    struct vp_disk_file *fetch = (struct vp_disk_file *)wish;
    if (answer->status == VP_DISK_NOT_WANTED) {
        fetch->status = VP_DISK_NOT_WANTED;
        finish(fetch);
    } else if (fetch->stage == VP_FETCH_FILE) {
        take_file(fetch, answer, fd);
    } else {
        take_debug_file(fetch, fd);
    }
}

static void seek_file(struct vp_disk_file *fetch)
{
    fetch->stage = VP_FETCH_FILE;
    fetch->wish.request = (struct vp_disk_request){
        .build_id = fetch->image.build_id, .place = fetch->place, .stamp = vp_stamp_of(&fetch->identity)};
    ask(fetch, VP_FROM_CACHE);
}

struct vp_disk_file *vp_disk_file_new(const struct vp_kernel *kernel, const struct vp_guest_options *options,
                                      uint64_t task, const struct vp_file_identity *identity,
                                      const char *path, const struct vp_elf *elf)
{
    struct vp_disk_place place = {0};
    enum vp_storage storage = vp_inode_storage(kernel, identity->inode, &place);
    if (!options->wishes || !identity->inode || storage == VP_STORED_IN_MEMORY)
        return NULL;
    struct vp_disk_file *fetch = vp_new(struct vp_disk_file);
    *fetch =
        (struct vp_disk_file){.wish.answered = answered,
                              .fd = -1,
                              .debug_fd = -1,
                              .is_awaited = true,
                              .status = storage == VP_STORED_ELSEWHERE ? VP_DISK_NO_DISK : VP_DISK_NOT_WANTED,
                              .kernel = kernel,
                              .options = options,
                              .identity = *identity,
                              .image.path = vp_strdup(path),
                              .place = place,
                              .storage = storage};
    char kind[32];
    if (storage == VP_STORED_ELSEWHERE)
        vp_err_set(fetch->trouble = vp_new(struct vp_err), VP_E_UNSUPPORTED,
                   "add root=DIR, a copy of the guest's files, to --guest",
                   "it runs programs from %s, and only ext4 and XFS are read from its disks",
                   vp_inode_file_system(kernel, identity->inode, kind));
    if (elf)
        learn_headers(fetch, elf);
    VP_FREED char *folder = vp_format("%.*s", (int)(vp_base_name(path) - path), path);
    vp_anchors_add(&fetch->anchors, kernel, task, DEBUG_FOLDER);
    vp_anchors_add(&fetch->anchors, kernel, task, folder);
    seek_file(fetch);
    return fetch;
}

void vp_disk_file_retry(struct vp_disk_file *fetch, uint64_t time)
{
    if (fetch->stage == VP_FETCH_DONE && !fetch->is_exact && fetch->status != VP_DISK_NOT_WANTED &&
        may_be_on_disk(fetch) && time >= fetch->retry_at)
        seek_file(fetch);
}

void vp_disk_file_complain(struct vp_disk_file *fetch)
{
    if (fetch->trouble)
        vp_wishes_complain(fetch->options->wishes, fetch->trouble);
    free(fetch->trouble);
    fetch->trouble = NULL;
}

void vp_disk_file_free(struct vp_disk_file *fetch)
{
    if (!fetch)
        return;
    vp_wish_withdraw(fetch->options->wishes, &fetch->wish);
    vp_fd_drop(&fetch->fd);
    vp_fd_drop(&fetch->debug_fd);
    vp_anchors_free(&fetch->anchors);
    free((char *)fetch->image.path);
    free((char *)fetch->sought.path);
    free(fetch->trouble);
    free(fetch);
}
