#include "relay/broker.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/file.h"
#include "object/search.h"
#include "relay/messages.h"

struct broker {
    int socket;
    const char *root;
};

/* One byte, with room for one descriptor. */
struct answer {
    char byte;
    struct iovec content;
    struct msghdr message;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void init_answer(struct answer *answer)
{
    *answer = (struct answer){.content = {&answer->byte, 1}};
    answer->message = (struct msghdr){.msg_iov = &answer->content,
                                      .msg_iovlen = 1,
                                      .msg_control = answer->control,
                                      .msg_controllen = sizeof answer->control};
}

void vp_broker_send(int socket, int fd)
{
    struct answer answer;
    init_answer(&answer);
    struct cmsghdr *rights = (struct cmsghdr *)answer.control;
    *rights =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    if (fd < 0)
        answer.message.msg_controllen = 0;
    sendmsg(socket, &answer.message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

int vp_broker_receive(int socket)
{
    struct answer answer;
    init_answer(&answer);
    int fd = -1;
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &answer.message, 0)) == 1 && CMSG_FIRSTHDR(&answer.message))
        memcpy(&fd, CMSG_DATA((struct cmsghdr *)answer.control), sizeof fd);
    return fd;
}

static void *serve(void *context)
{
    VP_FREED struct broker *broker = context;
    struct vp_search search = {&broker->root, broker->root != NULL, .download = vp_debuginfod_download};
    struct vp_file_request request;
    while (TEMP_FAILURE_RETRY(recv(broker->socket, &request, sizeof request, 0)) == sizeof request) {
        request.path[sizeof request.path - 1] = 0;
        struct vp_image image = {.path = request.path, .build_id = request.build_id};
        VP_CLOSED int fd = vp_search_open(&search, &image, request.attempt);
        vp_broker_send(broker->socket, fd);
    }
    close(broker->socket);
    return NULL;
}

void vp_broker_start(int socket, const char *root)
{
    struct broker *broker = vp_new(struct broker);
    *broker = (struct broker){socket, root};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, broker) == 0) {
        pthread_detach(thread);
    } else {
        close(socket);
        free(broker);
    }
}

int vp_broker_ask(void *socket, const struct vp_image *image, unsigned attempt)
{
    struct vp_file_request request = {.build_id = image->build_id, .attempt = attempt};
    snprintf(request.path, sizeof request.path, "%s", image->path);
    bool asked = send(*(int *)socket, &request, sizeof request, MSG_NOSIGNAL) == sizeof request;
    return asked ? vp_broker_receive(*(int *)socket) : -1;
}
