#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/support/text.h"
#include "proto/support/units.h"
#include "tools/collctl/collctl.h"

int complain(int status, const char *format, ...)
{
    struct text line = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&line, format, args);
    va_end(args);
    text_clean(line.chars);
    fprintf(stderr, "collctl: %s\n", line.chars);
    return status;
}

bool option_number(const char *option, const char *text, uint64_t least, uint64_t most,
                   uint64_t *value)
{
    if (parse_number(text, value) && *value >= least && *value <= most)
        return true;
    return complain(false, "%s takes a number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", option,
                    least, most, text);
}

void sibling_path(const char *name, char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    char *slash = strrchr(path, '/');
    char *base = slash ? slash + 1 : path;
    snprintf(base, PATH_MAX - (size_t)(base - path), "%s", name);
    if (access(path, X_OK) != 0)
        snprintf(path, PATH_MAX, "%s", name); /* for the search of PATH */
}
