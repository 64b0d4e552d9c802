/* wishes.h: the reader's requests for files, which its fetcher answers one at a time. Nothing here waits. */
#pragma once

#include "disk/request.h"

enum { VP_MAX_COMPLAINTS = 4 };

/* The first member of its maker's own struct, or on its own. */
struct vp_wish {
    struct vp_disk_request request;
    /* Called between samples, when guest memory may be read. It takes over `fd`, which is -1 unless the file
     * was copied, and must verify the copy. It may change the request, and make the wish again. */
    void (*answered)(struct vp_wish *wish, const struct vp_disk_answer *answer, int fd);
};

/* All zero but the first three is empty. */
struct vp_wishes {
    int socket;
    void (*note)(void *context, const char *text, const char *remedy);
    void *context;
    uint64_t said[VP_MAX_COMPLAINTS]; /* their hashes */
    VP_VEC(struct vp_wish *) queue;
    struct vp_wish *asked; /* NULL if it has been withdrawn */
    bool awaits_answer;
    uint64_t cpu_time; /* that the answers have reported */
};

/* Borrows the wish until it is answered or withdrawn. An urgent one goes before the others. */
void vp_wish_make(struct vp_wishes *wishes, struct vp_wish *wish, bool urgent);
/* Does nothing if the wish is not open. */
void vp_wish_withdraw(struct vp_wishes *wishes, const struct vp_wish *wish);
/* Within `answered`, before any new wish: the copy is verified, and goes into the cache. */
void vp_wishes_keep(const struct vp_wishes *wishes, const struct vp_build_id *build_id, bool is_debug_file);
/* Tells the user, unless that has been said already. */
void vp_wishes_complain(struct vp_wishes *wishes, const struct vp_err *trouble);
/* Call it when `socket` is readable. If the fetcher has died, this and all later wishes fail. */
void vp_wishes_take_answer(struct vp_wishes *wishes);
