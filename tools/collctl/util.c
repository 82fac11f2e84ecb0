#include <inttypes.h>
#include <stdio.h>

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
