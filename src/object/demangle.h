/* demangle.h: C++ and Rust names as people write them. */
#pragma once

/* For the caller to free; NULL if the name is not mangled. Without parameters, and without Rust's hash. */
char *vp_demangle(const char *symbol);
