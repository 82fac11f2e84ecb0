#include "daemon/core/describe.h"

#include <inttypes.h>

#include "proto/support/phrases.h"

void describe_group(struct text *text, const struct group *group)
{
    text->length = 0;
    phrase_group(text, group->roster->name, group->roster->description, "");
}

static void describe_op_at(struct text *text, const struct group *group, unsigned kind,
                           struct op_name name, const char *site)
{
    describe_group(text, group);
    text_add(text, ", %s ", kind ? kind_name(kind) : "call");
    if (name.key)
        text_add(text, "with key \"%.*s\"", (int)name.key_bytes, name.key);
    else
        text_add(text, "%" PRIu64, name.sequence + 1);
    phrase_site(text, site);
    text_add(text, ": ");
}

void describe_op(struct text *text, const struct group *group, unsigned kind, struct op_name name)
{
    describe_op_at(text, group, kind, name, NULL);
}

static void describe_bare_rank(struct text *text, const struct group *group, uint32_t rank)
{
    phrase_bare_rank(text, roster_global_rank(group->roster, rank), rank);
}

void describe_transfer(struct text *text, const struct group *group, uint32_t rank,
                       const struct shape *shape, uint64_t tag, const char *site)
{
    describe_group(text, group);
    text_add(text, ", ");
    describe_bare_rank(text, group, rank);
    text_add(text, "'s %s ", shape->kind == CALL_SEND ? "send to" : "recv from");
    if (shape->root == COLLD_ANY_RANK)
        text_add(text, "any rank");
    else
        describe_bare_rank(text, group, (uint32_t)shape->root);
    text_add(text, " with tag %" PRIu64, tag);
    phrase_site(text, site);
    text_add(text, ": ");
}

void describe_call(struct text *text, const struct call *call)
{
    const struct group *group = call->member->group;
    if (kind_is_p2p(call->shape.kind))
        describe_transfer(text, group, call->member->rank, &call->shape, call->tag, call->site);
    else
        describe_op_at(text, group, call->shape.kind,
                       (struct op_name){call->key, call->key_bytes, call->sequence}, call->site);
}

void describe_rank(struct text *text, const struct group *group, uint32_t rank)
{
    const struct roster *roster = group->roster;
    phrase_global_rank(text, roster_global_rank(roster, rank), rank, roster->pids[rank],
                       roster->hosts[roster->layout.host_of[rank]].name);
}

void describe_last_call(struct text *text, const struct member *member)
{
    const struct last_call *last = &member->last;
    if (!last->kind) {
        text_add(text, "it has made no call in this group");
        return;
    }
    text_add(text, "its last call was %s%s", last->keyed ? "a keyed " : "", kind_name(last->kind));
    if (!last->keyed && !kind_is_p2p(last->kind))
        text_add(text, " %" PRIu64, last->sequence + 1);
    phrase_site(text, last->site.chars);
    text_add(text, ", ");
    phrase_duration(text, member->group->engine->now - last->time);
    text_add(text, " ago");
}

void describe_link_failure(struct text *text, const struct group *group, uint32_t host,
                           const char *reason)
{
    const struct roster *roster = group->roster;
    text_add(text, "the link from %s to %s failed: %s", roster->hosts[roster->self].name,
             roster->hosts[host].data_address, reason);
}

void describe_departure(struct text *text, const struct group *group, uint32_t rank,
                        enum departure how)
{
    static const char *const verbs[] = {[DEPARTURE_LEFT] = "has left the group",
                                        [DEPARTURE_DIED] = "has died, or exited without leaving",
                                        [DEPARTURE_DROPPED] = "was dropped by its daemon",
                                        [DEPARTURE_STOPPED] =
                                            "is cut off, because its daemon was stopped"};
    describe_rank(text, group, rank);
    text_add(text, " %s", verbs[how]);
}
