/* thread.h: the one way to start a thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* It has all signals blocked, so that they reach the thread that waits for them. */
bool vp_thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *context), void *context);
