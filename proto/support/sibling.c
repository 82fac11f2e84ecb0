#include "proto/support/sibling.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

void sibling_path(const char *name, char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    char *slash = strrchr(path, '/');
    char *base = slash ? slash + 1 : path;
    snprintf(base, PATH_MAX - (size_t)(base - path), "%s", name);
    if (access(path, X_OK) != 0)
        snprintf(path, PATH_MAX, "%s", name);
}
