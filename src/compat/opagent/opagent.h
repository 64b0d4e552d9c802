/* opagent.h: tells a profiler about generated code, with OProfile's interface. Link with -lopagent.
 * The calls on a handle may come from any thread, and return 0, or -1 with errno. */
#ifndef OPAGENT_H
#define OPAGENT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void *op_agent_t;

struct debug_line_info {
    unsigned long vma;
    unsigned int lineno;
    const char *filename;
};

/* Comes first, and creates /tmp/.oprofile/jitdump/PID.dump. NULL with errno on failure. */
op_agent_t op_open_agent(void);
int op_close_agent(op_agent_t agent);

/* Names `size` bytes from `vma`. `code` is a copy of them, or NULL. */
int op_write_native_code(op_agent_t agent, const char *name, uint64_t vma, const void *code,
                         unsigned int size);
/* Source lines for the function that was last named with this `code`. Each holds until the next. */
int op_write_debug_line_info(op_agent_t agent, const void *code, size_t count,
                             const struct debug_line_info *lines);
/* The function at `vma` is gone, and the address may be used again. */
int op_unload_native_code(op_agent_t agent, uint64_t vma);

int op_major_version(void);
int op_minor_version(void);

#ifdef __cplusplus
}
#endif

#endif
