#include "daemon/forming/recess.h"

#include "daemon/forming/head_count.h"
#include "daemon/forming/lobby.h"
#include "daemon/forming/newcomer.h"

void recess_begin(struct forming *forming)
{
    forming->in_recess = true;
    lobby_clear(forming);
    head_count_drop_watches(forming);
    list_each (node, &forming->joins) {
        struct join *join = container_of(node, struct join, node);
        if (newcomer_waits(join) && join->call) {
            join->newcomer->recalled = true;
            forming->io->cancel(join->call);
        }
    }
}

void recess_end(struct forming *forming)
{
    forming->in_recess = false;
}
