/* What a communicator takes from its config and from the environment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/nccl/comm.h"
#include "proto/support/units.h"

#define MILLISECOND UINT64_C(1000000)
#define DEFAULT_GRACE (30000 * MILLISECOND)

/* "none" gives zero. */
static ncclResult_t read_duration(const char *variable, uint64_t *nanoseconds)
{
    const char *text = secure_getenv(variable);
    if (!text || !*text)
        return ncclSuccess;
    *nanoseconds = 0;
    if (strcmp(text, "none") == 0 ||
        (parse_duration(text, nanoseconds) && *nanoseconds >= MILLISECOND &&
         *nanoseconds / MILLISECOND <= INT_MAX))
        return ncclSuccess;
    return report(ncclInvalidArgument,
                  "%s is \"%s\", and must be \"none\" or a time from 1ms to 596h, such as 30s",
                  variable, text);
}

ncclResult_t settings_read(const struct comm_config *config, const struct settings *parent,
                           struct settings *settings)
{
    if (config && (config->header.magic != VERSIONED_MAGIC || !HAS_FIELD(config, blocking)))
        return report(ncclInvalidArgument, "the config must start as NCCL_CONFIG_INITIALIZER");
    int blocking = config ? config->blocking : parent ? parent->blocking : UNSET;
    if (blocking != UNSET && blocking != 0 && blocking != 1)
        return report(ncclInvalidArgument, "the config's `blocking` is %d, and must be 0 or 1",
                      blocking);
    const char *forced = secure_getenv("NCCL_COMM_BLOCKING");
    *settings = (struct settings){.blocking = forced && *forced ? *forced != '0' : blocking != 0,
                                  .grace = DEFAULT_GRACE};
    const char *name = config && HAS_FIELD(config, name) ? config->name : NULL;
    if (!config && parent)
        name = parent->name;
    snprintf(settings->name, sizeof(settings->name), "%s", name ? name : "");
    uint64_t timeout = 0;
    ncclResult_t result = read_duration("COLLD_NCCL_TIMEOUT", &timeout);
    settings->timeout_ms = timeout ? (int)(timeout / MILLISECOND) : -1;
    return result ? result : read_duration("COLLD_NCCL_GRACE", &settings->grace);
}
