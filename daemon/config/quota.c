#include "daemon/config/quota.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/support/units.h"

static bool parse_unlimited(const char *value, uint64_t *limit)
{
    *limit = UINT64_MAX;
    return strcasecmp(value, "unlimited") == 0;
}

const char *parse_count_quota(void *field, const char *value)
{
    uint64_t *limit = field;
    bool valid = parse_unlimited(value, limit) || (parse_number(value, limit) && *limit);
    return valid ? NULL : "a number from 1, or unlimited";
}

const char *parse_size_quota(void *field, const char *value)
{
    return parse_unlimited(value, field) || parse_size(value, field)
               ? NULL
               : "a size such as 16G, or unlimited";
}

const char *parse_memory_quota(void *field, const char *value)
{
    char *end;
    unsigned long percent = strtoul(value, &end, 10);
    if (percent >= 1 && percent <= 100 && strcmp(end + strspn(end, " "), "%") == 0) {
        uint64_t pages = (uint64_t)sysconf(_SC_PHYS_PAGES) * percent / 100;
        *(uint64_t *)field = pages * (uint64_t)sysconf(_SC_PAGESIZE);
        return NULL;
    }
    return parse_size_quota(field, value) ? "a size such as 16G, 1% to 100%, or unlimited" : NULL;
}
