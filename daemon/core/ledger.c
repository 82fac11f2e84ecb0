#include "daemon/core/ledger.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/core/group.h"

struct user_totals *ledger_user(struct ledger *ledger, uint32_t uid)
{
    map_each_match (node, &ledger->by_uid, hash_mix(0, uid))
        if (container_of(node, struct user_totals, node)->uid == uid)
            return container_of(node, struct user_totals, node);
    if (ledger->user_count >= LEDGER_USERS_MAX && uid != LEDGER_OTHER_USERS)
        return ledger_user(ledger, LEDGER_OTHER_USERS);
    struct user_totals *user = xcalloc(1, sizeof(*user));
    user->uid = uid;
    map_insert(&ledger->by_uid, &user->node, hash_mix(0, uid));
    ledger->users =
        xreserve(ledger->users, &ledger->capacity, ledger->user_count + 1, sizeof(*ledger->users));
    return ledger->users[ledger->user_count++] = user;
}

void ledger_collect(struct ledger *into, struct ledger *from)
{
    for (size_t i = 0; i < from->user_count; i++) {
        struct user_totals *user = ledger_user(into, from->users[i]->uid);
        user->calls += from->users[i]->calls;
        user->bytes += from->users[i]->bytes;
        user->worker_ns += from->users[i]->worker_ns;
    }
    into->finished += from->finished;
    for (size_t cause = 0; cause < LEDGER_CAUSES; cause++)
        into->broken[cause] += from->broken[cause];
    ledger_fini(from);
}

void ledger_fini(struct ledger *ledger)
{
    map_fini(&ledger->by_uid);
    for (size_t i = 0; i < ledger->user_count; i++)
        free(ledger->users[i]);
    free(ledger->users);
    *ledger = (struct ledger){0};
}

const char *ledger_cause_name(uint32_t status)
{
    static const char *const names[LEDGER_CAUSES] = {
        [COLLD_ERR_MISMATCH] = "mismatch",
        [COLLD_ERR_TIMEOUT] = "timeout",
        [COLLD_ERR_LOST] = "lost",
        [COLLD_ERR_ABORTED] = "aborted",
        [COLLD_ERR_LIMIT] = "limit",
        [COLLD_ERR_DEVICE] = "device",
        [COLLD_ERR_UNSUPPORTED] = "unsupported",
        [COLLD_ERR_INTERNAL] = "internal",
    };
    return status < LEDGER_CAUSES ? names[status] : NULL;
}

/* A newer daemon may report a cause that this one does not know. */
static colld_status cause_of(const struct group *group)
{
    return ledger_cause_name(group->fault.status) ? group->fault.status : COLLD_ERR_INTERNAL;
}

void ledger_bill(struct group *group)
{
    struct ledger *ledger = &group->engine->ledger;
    struct billed *billed = &group->history->billed;
    if (!group->started || billed->finished)
        return;
    uint64_t calls = 0;
    uint64_t bytes = 0;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        calls += group->history->ranks[slot].calls;
        bytes += group->history->ranks[slot].bytes;
    }
    struct user_totals *user = ledger_user(ledger, group->roster->uid);
    user->calls += calls - billed->calls;
    user->bytes += bytes - billed->bytes;
    if (group->fault.status && !billed->broken)
        ledger->broken[cause_of(group)]++;
    *billed = (struct billed){calls, bytes, group->fault.status != COLLD_OK};
}

void ledger_finish(struct group *group)
{
    const struct roster *roster = group->roster;
    struct billed *billed = &group->history->billed;
    if (!group->started || billed->finished)
        return;
    ledger_bill(group);
    billed->finished = true;
    group->engine->ledger.finished++;
    /* The name comes last, so that it cannot pass for other fields. */
    log_info("finished id=%016" PRIx64 " uid=%u outcome=%s size=%u hosts=%u local_ranks=%u "
             "seconds=%.3f calls=%" PRIu64 " bytes=%" PRIu64 " name=%s",
             roster->id, roster->uid, billed->broken ? ledger_cause_name(cause_of(group)) : "ok",
             roster->layout.size, roster->layout.hosts, group->member_count,
             (double)group_age(group) / SECOND, billed->calls, billed->bytes, roster->name);
}
