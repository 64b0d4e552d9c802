/* config.h: the daemon's configuration file, and the values that only its options take. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* "name", "name = value" or "name value". The name is that of a long option. */
struct vp_config_line {
    const char *name;  /* "": the line is empty or a comment */
    const char *value; /* NULL if it has none */
};

/* In place. Double quotes around a value are dropped. */
struct vp_config_line vp_config_split(char *line);

/* "4096", "500M", "1.5GiB": K, M, G and T are powers of 1024, and KB and so on of 1000. */
bool vp_parse_size(const char *text, uint64_t *out);
/* "0.5" or "0.5%", as a share of one. */
bool vp_parse_percent(const char *text, double *out);
