/* session.h: a session directory. Each stretch of sampling is one profile in samples/current, and is locked
 * for as long as it grows. The file `settings` beside them says how to show them. */
#pragma once

#include "compat/oprofile/settings.h"
#include "query/profile.h"

#define OP_SESSION_SETTINGS "settings"

/* Waits until the profiles that still grow have all samples up to now. */
void op_session_await_flush(const char *session);
/* Removes its samples, ours and OProfile's, and its statistics. */
void op_session_clear(const char *session);
/* Both are false, with a message, if NAME is taken or no name. *saved is false if there was nothing to save.
 */
bool op_session_check_name(const char *session_dir, const char *name, struct vp_err *err) VP_MUST_USE;
bool op_session_save(const char *session_dir, const char *name, bool *saved, struct vp_err *err) VP_MUST_USE;
/* Under sudo, gives a file to the user who ran it, so that reports need no root. */
void op_give_to_user(const char *path);

struct op_cpu_statistics {
    uint64_t lost, received, truncated, unmapped;
};

/* What the log and stats/ say. All zero is none. */
struct op_statistics {
    uint64_t dumps, samples, kernel, unmapped, truncated_unmapped;
    VP_VEC(struct op_cpu_statistics) cpus;
};

void op_statistics_add(struct op_statistics *statistics, const char *profile);
void op_statistics_print(const struct op_statistics *statistics, FILE *log, bool for_operf);
void op_statistics_save(const struct op_statistics *statistics, const char *session);
