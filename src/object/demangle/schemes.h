/* schemes.h: the ways of mangling for which there is no library. Each appends to `out`, and is false if the
 * symbol is not of its kind; `out` may then hold anything. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

bool vp_demangle_ocaml(const char *symbol, struct vp_buffer *out);
bool vp_demangle_fortran(const char *symbol, struct vp_buffer *out);
bool vp_demangle_pascal(const char *symbol, struct vp_buffer *out);
bool vp_demangle_objective_c(const char *symbol, struct vp_buffer *out);
bool vp_demangle_haskell(const char *symbol, struct vp_buffer *out);
bool vp_demangle_gccgo(const char *symbol, struct vp_buffer *out);
