#include "proto/support/launcher.h"

#include "client/error.h"
#include "client/group.h"

colld_status colld_join_env(colld_client *client, const colld_join_options *options,
                            colld_group **group)
{
    struct launched launched;
    struct text why;
    colld_status status = join_begin(&options, group);
    if (status)
        return status;
    if (!launcher_read(&launched, options->coordinator, &why))
        return error_set(COLLD_ERR_INVALID, "%s", why.chars);
    colld_join_options completed = *options;
    completed.coordinator = launched.coordinator.chars;
    return colld_join(client, launched.name.chars, launched.rank, launched.size, &completed, group);
}
