#include "relay/broker.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/socket.h"
#include "object/search.h"
#include "relay/messages.h"

struct broker {
    int socket;
    const char *root;
};

static void *serve(void *context)
{
    VP_FREED struct broker *broker = context;
    struct vp_search search = {&broker->root, broker->root != NULL, .download = vp_debuginfod_download};
    struct vp_file_request request;
    while (TEMP_FAILURE_RETRY(recv(broker->socket, &request, sizeof request, 0)) == sizeof request) {
        request.path[sizeof request.path - 1] = 0;
        struct vp_image image = {.path = request.path, .build_id = request.build_id};
        VP_CLOSED int fd = vp_search_open(&search, &image, request.attempt);
        vp_send_fd(broker->socket, fd);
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
    return asked ? vp_receive_fd(*(int *)socket) : -1;
}
