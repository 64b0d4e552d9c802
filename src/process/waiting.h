/* waiting.h: what a thread waits on, as its system call tells; for a host's thread and a guest's alike. */
#pragma once

#include "base/error.h"
#include "base/registers.h"
#include "process/calls.h"

struct vp_wait_object {
    char text[512]; /* in brackets; "" if it is not known */
    uint32_t owner; /* the thread that holds it, if it is a lock; or 0 */
};

/* Adds the brackets. */
void vp_wait_object_set(struct vp_wait_object *object, const char *format, ...) VP_PRINTF(2);

/* The thread that holds a pthread_mutex_t which starts with these words, by its id in its own pid namespace;
 * 0 if the mutex does not say. */
enum { VP_MUTEX_WORDS = 3 };
uint32_t vp_mutex_owner(const uint32_t words[VP_MUTEX_WORDS]);

enum vp_call_subject vp_call_subject(enum vp_abi abi, uint64_t number);
/* Does the kernel take the call up again after a stop, so that the program cannot tell? */
bool vp_call_survives_stop(enum vp_abi abi, uint64_t number);
