/* container.h: the container that a cgroup's path tells of. */
#pragma once

#include <stdbool.h>

/* The id of Docker, Podman or Kubernetes, a name of LXC or nspawn, or ""; for the caller to free. */
char *vp_container_of(const char *cgroup);
bool vp_is_container_id(const char *container);
