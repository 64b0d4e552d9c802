/* broker.h: opens files for the sandbox, which cannot. It hands over nothing but regular ELF files whose
 * build id the sandbox already knows. */
#pragma once

#include "stream/sample.h"

/* Answers on a thread of its own until the socket closes. `root` may be NULL. */
void vp_broker_start(int socket, const char *root);

/* The sandbox's side, with vp_file_finder's signature; `socket` points to an int. */
int vp_broker_ask(void *socket, const struct vp_image *image, unsigned attempt);
