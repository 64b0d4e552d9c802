/* bpf.h: loads the BPF programs that are embedded in the executable. Only bpf.c uses libbpf; in a build
 * without it, loading fails with the reason. Nothing is pinned: when virtprof dies, the kernel removes all.
 * To add a program, append its name and file to `bpf_programs` in its folder's meson.build, and declare
 * `extern const struct vp_bpf_code NAME`. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct vp_bpf_code {
    const unsigned char *bytes;
    size_t size;
};

struct vp_bpf_setup {
    const struct vp_bpf_size {
        const char *map;
        uint32_t entries; /* for a ring, bytes */
    } * sizes;            /* ends with a NULL name; may be NULL */
    const void *settings; /* the content of the program's section .rodata.settings; may be NULL */
    size_t settings_size;
    const char *unused; /* a program that is not to be loaded; may be NULL */
};

struct vp_bpf;

/* What can be told without loading: may programs that read tasks and their memory run here? Process ids
 * then mean the same to them as to us. */
bool vp_bpf_usable(struct vp_err *err) VP_MUST_USE;
/* VIRTPROF_BPF_LOG=1 prints what libbpf and the verifier say. */
struct vp_bpf *vp_bpf_load(const struct vp_bpf_code *code, const struct vp_bpf_setup *setup,
                           struct vp_err *err);
/* Detaches its programs too. */
void vp_bpf_free(struct vp_bpf *bpf);

/* Descriptors that the vp_bpf owns. */
int vp_bpf_map(const struct vp_bpf *bpf, const char *name);
int vp_bpf_program(const struct vp_bpf *bpf, const char *name);

/* The rest leave errno on failure. */

/* A perf event takes one program, and its inherited copies run that with a cookie of 0. */
bool vp_bpf_attach_event(struct vp_bpf *bpf, const char *program, int event, uint64_t cookie);
bool vp_bpf_attach_tracepoint(struct vp_bpf *bpf, const char *program, const char *tracepoint);
/* Runs a program of the type "syscall" once. True if it returns 0. */
bool vp_bpf_run(const struct vp_bpf *bpf, const char *program);
/* A descriptor from which to read what an iterator writes about that process; or -1. Before Linux 6.1 it
 * visits every process. */
int vp_bpf_iterate(int program, uint32_t pid);

bool vp_bpf_get(int map, const void *key, void *value);
bool vp_bpf_put(int map, const void *key, const void *value);
void vp_bpf_remove(int map, const void *key);
/* A ring of that many bytes, a power of two, for a map of maps; or -1. */
int vp_bpf_new_ring(size_t size);
/* How many CPUs there can ever be; 0 if that is not known. */
uint32_t vp_bpf_cpus(void);

/* Can a read of user memory in an interrupt lock up a kernel with these utsname fields? */
bool vp_bpf_reads_can_deadlock(const char *release, const char *version);
