/* generator.h: this machine's processes as generators of code, and its files as growing ones. */
#pragma once

#include "process/jit.h"

/* What all of them share. */
struct vp_host_generators;

struct vp_host_generators *vp_host_generators_new(bool ask_jvms);
/* Every generator must have been freed. */
void vp_host_generators_free(struct vp_host_generators *all);
/* Readable when a file has grown; may be -1. Call vp_host_generators_listen then, before vp_jits_poll. */
int vp_host_generators_fd(const struct vp_host_generators *all);
void vp_host_generators_listen(struct vp_host_generators *all);

/* `all` is a struct vp_host_generators. */
struct vp_generator *vp_host_generator_new(void *all, uint32_t pid);
/* For a jit with such a generator: a thread has mapped a jitdump file, which is borrowed, or the JVM. */
void vp_host_maps_dump(struct vp_jit *jit, uint32_t tid, int fd);
void vp_host_maps_jvm(struct vp_jit *jit, uint32_t tid);

/* Takes over the descriptor. For a recording of the past: the file counts as written after every sample. */
struct vp_growing_file *vp_finished_file(int fd);
