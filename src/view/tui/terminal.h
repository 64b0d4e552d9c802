/* terminal.h: takes over the terminal and gives it back, and writes lines that never wrap. */
#pragma once

#define NCURSES_WIDECHAR 1
#include <curses.h>

#include "base/error.h"

enum vp_ink { VP_INK_PLAIN, VP_INK_USER, VP_INK_KERNEL, VP_INK_HYPERVISOR, VP_INK_STEAL, VP_INK_WARNING };

/* Gives the descriptor that keys come from, or -1. */
int vp_terminal_open(bool colour, struct vp_err *err);
void vp_terminal_close(void);
/* Has a signal asked us to end? */
bool vp_terminal_interrupted(void);

attr_t vp_ink(enum vp_ink ink);
/* Writes a label at the cursor, cut or padded to `width` columns; 0 is as many as it needs. */
void vp_put(attr_t attributes, int width, const char *format, ...) VP_PRINTF(3);
