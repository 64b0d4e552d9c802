/* process.h: a live process as the writer of files that we read. It is not trusted: as root we must not
 * be led to a file that it could not have written. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

struct vp_host_process {
    uint32_t pid, tid;  /* as we see them; the thread is any that lives */
    uint32_t inner_pid; /* as it sees it */
    uid_t user;
    uint64_t started; /* on CLOCK_MONOTONIC */
    bool catches_quit;
    int tmp; /* its own /tmp, which outlives it; or -1 */
};

/* Reads the rest anew, since a process may enter a container at any time. False if it has gone: then what was
 * known stays. */
bool vp_host_process_refresh(struct vp_host_process *process);
/* A regular file of its own in its /tmp, or -1. *refused tells that something else has that name. */
int vp_host_process_open(const struct vp_host_process *process, const char *name, bool *refused);
/* The same for a process that is no more, given the folder and the user. */
int vp_open_code_names(int tmp, const char *name, uid_t user, bool *refused);
bool vp_may_name_code_of(const struct stat *file, uid_t user);
