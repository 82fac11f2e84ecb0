#ifndef PROTO_SUPPORT_SIBLING_H
#define PROTO_SUPPORT_SIBLING_H

#include <limits.h>

/* The path of a program that is installed beside this one, or else its name, for execvp(). */
void sibling_path(const char *name, char path[PATH_MAX]);

#endif
