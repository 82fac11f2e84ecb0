/* Finds a rank's identity in what its launcher has put in the environment. */
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"
#include "proto/units.h"

static colld_status read_number(const char *variable, int *value)
{
    const char *text = secure_getenv(variable);
    uint64_t number;
    if (!text)
        return error_set(COLLD_ERR_INVALID,
                         "%s is not set; start the program with `collctl run -n N -- PROGRAM`",
                         variable);
    if (!parse_number(text, &number) || number > INT_MAX)
        return error_set(COLLD_ERR_INVALID, "%s is \"%s\", which is not a whole number", variable,
                         text);
    *value = (int)number;
    return COLLD_OK;
}

colld_status colld_join_env(colld_client *client, const colld_join_options *options,
                            colld_group **group)
{
    const char *name = secure_getenv("COLLD_GROUP");
    int rank = 0;
    int size = 0;
    colld_status status = join_begin(&options, group);
    if (!status)
        status = read_number("COLLD_RANK", &rank);
    if (!status)
        status = read_number("COLLD_SIZE", &size);
    if (status)
        return status;
    return colld_join(client, name && *name ? name : "default", rank, size, options, group);
}
