/* xml.h: attributes that stay text. */
#pragma once

#include <stdio.h>

/* Prints a space, and NAME="VALUE". */
void op_xml_attribute(FILE *out, const char *name, const char *value);
