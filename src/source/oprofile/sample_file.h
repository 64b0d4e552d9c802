/* sample_file.h: one of OProfile's sample files, from 0.9.5 to 1.4: its content, and what its path says. */
#pragma once

#include "base/cursor.h"
#include "base/error.h"

struct vp_op_file {
    uint64_t modified; /* the binary's time; 0 if it is not known */
    uint64_t anon_start, callee_anon_start;
    bool is_kernel, callee_is_kernel;
    struct vp_cursor nodes;
};

/* `abi` is the text of the session's file of that name, or NULL. Borrows the bytes. */
bool vp_op_file_parse(struct vp_op_file *file, const uint8_t *bytes, size_t size, const char *abi,
                      struct vp_err *err) VP_MUST_USE;
bool vp_op_file_next(struct vp_op_file *file, uint64_t *key, uint32_t *count);

struct vp_op_image {
    enum { VP_OP_NONE, VP_OP_FILE, VP_OP_KERNEL, VP_OP_ANON } kind;
    const char *name; /* from a slash on; of anonymous code, its region's */
    uint32_t tgid;    /* these: of anonymous code */
    uint64_t start, end;
};

struct vp_op_path {
    struct vp_op_image app, image, callee;
    const char *event;
    uint64_t period;
    uint32_t mask, tgid, tid, cpu; /* UINT32_MAX for "all" */
};

/* Cuts up a path that starts within the session, at "{root}" or "{kern}". */
bool vp_op_path_parse(char *path, struct vp_op_path *out);
