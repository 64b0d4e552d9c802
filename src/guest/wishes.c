#include "guest/wishes.h"

#include <sys/socket.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/socket.h"

/* With one request under way at a time, the socket always has room. If it is closed, it is readable. */
static void send_request(const struct vp_wishes *wishes, const struct vp_disk_request *request)
{
    send(wishes->socket, request, sizeof *request, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void ask_next(struct vp_wishes *wishes)
{
    if (wishes->awaits_answer || wishes->queue.count == 0)
        return;
    struct vp_wish *next = wishes->queue.at[0];
    vp_wish_withdraw(wishes, next);
    wishes->asked = next;
    wishes->awaits_answer = true;
    send_request(wishes, &next->request);
}

void vp_wish_make(struct vp_wishes *wishes, struct vp_wish *wish, bool urgent)
{
    vp_vec_push(&wishes->queue, wish);
    if (urgent) {
        memmove(wishes->queue.at + 1, wishes->queue.at, (wishes->queue.count - 1) * sizeof(struct vp_wish *));
        wishes->queue.at[0] = wish;
    }
    ask_next(wishes);
}

void vp_wish_withdraw(struct vp_wishes *wishes, const struct vp_wish *wish)
{
    vp_vec_filter(queued, &wishes->queue, *queued != wish);
    if (wishes->asked == wish)
        wishes->asked = NULL;
}

void vp_wishes_keep(const struct vp_wishes *wishes, const struct vp_build_id *build_id, bool is_debug_file)
{
    send_request(wishes, &(struct vp_disk_request){VP_KEEP_LAST, *build_id, .is_debug_file = is_debug_file});
}

void vp_wishes_complain(struct vp_wishes *wishes, const struct vp_err *trouble)
{
    uint64_t hash = vp_hash_bytes(trouble->cause, strlen(trouble->cause)) | 1;
    for (uint64_t *said = wishes->said; said < wishes->said + VP_MAX_COMPLAINTS && *said != hash; said++) {
        if (*said == 0) {
            *said = hash;
            wishes->note(wishes->context, trouble->cause, trouble->remedy);
            return;
        }
    }
}

void vp_wishes_take_answer(struct vp_wishes *wishes)
{
    struct vp_disk_answer answer;
    VP_CLOSED int fd = -1;
    if (TEMP_FAILURE_RETRY(recv(wishes->socket, &answer, sizeof answer, 0)) == sizeof answer) {
        fd = vp_receive_fd(wishes->socket);
    } else {
        answer = (struct vp_disk_answer){.status = VP_DISK_FAILED};
        vp_err_set(&answer.trouble, VP_E_SYSTEM, NULL, "the process that fetched its files has died");
    }
    if (fd < 0 && answer.status <= VP_DISK_COPIED_OLDER)
        answer.status = VP_DISK_FAILED;
    wishes->cpu_time += answer.cpu_time;
    struct vp_wish *wish = wishes->asked;
    wishes->asked = NULL;
    if (wish)
        wish->answered(wish, &answer, vp_fd_move(&fd));
    wishes->awaits_answer = false;
    ask_next(wishes);
}
