#pragma once

#include <limits.h>

/* The path of a program that is installed beside this one, or else its name, for execvp(). */
void sibling_path(const char *name, char path[PATH_MAX]);
