/* process.h: a live process as the writer of files that we read. It is not trusted: as root we must not be
 * led to a file that it could not have written. */
#pragma once

#include <sys/stat.h>

#include "process/generator.h"

struct vp_host_process {
    struct vp_generator generator;
    uid_t user;
    bool catches_quit;
    int tmp;             /* its own /tmp, which outlives it; or -1 */
    uint64_t start_time; /* as the kernel gives it, which never varies */
};

/* Reads the rest anew from its pid and tid. False if it has gone: then what was known stays. */
bool vp_host_process_refresh(struct vp_host_process *process);
/* A regular file of that user's in the folder, or -1. *refused tells that something else has that name. */
int vp_open_code_names(int tmp, const char *name, uid_t user, bool *refused);
bool vp_may_name_code_of(const struct stat *file, uid_t user);
/* Reads the memory of the thread's process. */
bool vp_read_process(uint32_t tid, uint64_t address, void *out, size_t count);
