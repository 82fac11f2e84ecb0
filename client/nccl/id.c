#include "client/nccl/id.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "client/nccl/connection.h"
#include "proto/support/this_host.h"

static const char id_mark[8] = "colld-1";

/* Ranks with different builds of the front must read each other's. */
struct id {
    char mark[sizeof(id_mark)];
    uint64_t number;
    char host[16]; /* if only ranks on that host can reach the coordinator */
    char coordinator[96];
};
_Static_assert(sizeof(struct id) == sizeof(ncclUniqueId), "it travels as an ncclUniqueId");

static struct text host_mark(void)
{
    struct text mark = {0};
    add_boot_id(&mark);
    return mark;
}

static ncclResult_t set_coordinator(struct id *id, const char *address)
{
    if (strlen(address) >= sizeof(id->coordinator))
        return report(ncclSystemError, "the address %s is too long for a unique id", address);
    snprintf(id->coordinator, sizeof(id->coordinator), "%s", address);
    if (!*address || names_loopback(address))
        snprintf(id->host, sizeof(id->host), "%.15s", host_mark().chars);
    return ncclSuccess;
}

ncclResult_t id_make(ncclUniqueId *out)
{
    struct id id = {0};
    struct connection *connection;
    memcpy(id.mark, id_mark, sizeof(id.mark));
    if (getrandom(&id.number, sizeof(id.number), 0) != sizeof(id.number))
        return report(ncclSystemError, "getrandom failed: %m");
    ncclResult_t result = connection_open(&connection);
    if (result)
        return result;
    const char *named = secure_getenv("COLLD_COORDINATOR");
    result =
        set_coordinator(&id, named && *named ? named : colld_daemon_address(connection->client));
    connection_release(connection);
    memcpy(out, &id, sizeof(id));
    return result;
}

ncclResult_t id_read(const ncclUniqueId *in, struct meeting *meeting)
{
    struct id id;
    memcpy(&id, in, sizeof(id));
    if (memcmp(id.mark, id_mark, sizeof(id_mark)) != 0 || id.host[sizeof(id.host) - 1] ||
        id.coordinator[sizeof(id.coordinator) - 1])
        return report(ncclInvalidArgument,
                      "the unique id is not from colld's ncclGetUniqueId; every rank must use "
                      "colld's libnccl.so.2, and get its id from the one that made it");
    if (*id.host && strcmp(id.host, host_mark().chars) != 0)
        return report(ncclInvalidUsage,
                      "the unique id was made on another host, whose daemon this one cannot reach; "
                      "give that daemon a `listen` address that other hosts can use");
    snprintf(meeting->name, sizeof(meeting->name), "nccl-%016" PRIx64, id.number);
    memcpy(meeting->coordinator, id.coordinator, sizeof(meeting->coordinator));
    return ncclSuccess;
}

EXPORT(ncclResult_t, ncclGetUniqueId, ncclUniqueId *id)
{
    return id ? id_make(id) : report_null(__func__);
}
