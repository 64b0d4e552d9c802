/* ending.h: says how a child process ended. */
#pragma once

#include <stdbool.h>

/* For a status from waitpid: "crashed with signal 11 (SIGSEGV)", "was killed by signal 9 (SIGKILL)" or
 * "exited with status 1". */
const char *vp_how_it_ended(char out[static 64], int wait_status);
/* Did a fault or an abort end it? */
bool vp_crashed(int wait_status);
