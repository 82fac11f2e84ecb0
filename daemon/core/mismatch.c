#include "daemon/core/mismatch.h"

#include <inttypes.h>

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "proto/support/phrases.h"

static const char *or_unknown(const char *name)
{
    return name ? name : "unknown";
}

static uint64_t count_at(struct side side, uint32_t index)
{
    uint64_t count;
    memcpy(&count, (const char *)side.counts + index * sizeof(count), sizeof(count));
    return count;
}

static const char *separator(unsigned *fields)
{
    return (*fields)++ ? ", " : " ";
}

static void describe_caller(struct text *text, const struct group *group, struct side side)
{
    describe_rank(text, group, side.rank);
    phrase_site(text, side.site);
}

/* Adds what `side` passed, in the fields where `other` passed something else. */
static void describe_side(struct text *text, const struct group *group, struct side side,
                          struct side other)
{
    const struct shape *own = side.shape;
    const struct shape *theirs = other.shape;
    unsigned fields = 0;
    describe_caller(text, group, side);
    if (own->kind != theirs->kind) {
        text_add(text, " called %s", kind_name(own->kind));
        return;
    }
    text_add(text, " passed");
    if (own->count != theirs->count)
        text_add(text, "%scount %" PRIu64, separator(&fields), own->count);
    if (own->type != theirs->type || own->label != theirs->label) {
        text_add(text, "%stype ", separator(&fields));
        shape_add_type(text, own);
    }
    if (own->op != theirs->op)
        text_add(text, "%sop %s", separator(&fields), or_unknown(op_name(own->op)));
    if (own->root != theirs->root)
        text_add(text, "%sroot %d", separator(&fields), own->root);
    if (own->algorithm != theirs->algorithm)
        text_add(text, "%salgorithm %s", separator(&fields),
                 or_unknown(algorithm_name(own->algorithm)));
    if (own->channels != theirs->channels)
        text_add(text, "%schannels %u", separator(&fields), own->channels);
    for (uint32_t i = 0; kind_count_arrays(own->kind) == 1 && i < group_layout(group)->size; i++) {
        if (count_at(side, i) != count_at(other, i)) {
            text_add(text, "%scounts[%u] = %" PRIu64, separator(&fields), i, count_at(side, i));
            break;
        }
    }
}

static bool report(struct group *group, const struct text *cause)
{
    struct spared spared = SPARE_NONE;
    spared.ordered = rendezvous_agreed_count(group);
    fault_raise(group, COLLD_ERR_MISMATCH, cause, spared);
    return false;
}

static bool report_ranks(struct group *group, const struct text *cause, uint32_t one,
                         uint32_t other)
{
    fault_blame(group, one);
    fault_blame(group, other);
    return report(group, cause);
}

bool mismatch_check(struct op *op, struct side side)
{
    const struct shape *shape = side.shape;
    struct group *group = op->group;
    const struct call *first = op->first;
    if (memcmp(&first->shape, shape, sizeof(*shape)) == 0 &&
        (kind_count_arrays(shape->kind) != 1 ||
         memcmp(first->counts, side.counts, group_layout(group)->size * sizeof(uint64_t)) == 0))
        return true;
    if (group->fault.status)
        return false;
    /* The lower rank comes first, so that two hosts which both notice say the same. */
    struct side sides[] = {side_of(first), side};
    bool swap = side.rank < first->member->rank;
    struct text cause;
    describe_op(&cause, group, first->shape.kind == shape->kind ? shape->kind : 0, op->name);
    text_add(&cause, first->shape.kind == shape->kind ? "ranks disagree: "
                                                      : "ranks disagree on the kind of call: ");
    describe_side(&cause, group, sides[swap], sides[!swap]);
    text_add(&cause, ", but ");
    describe_side(&cause, group, sides[!swap], sides[swap]);
    return report_ranks(group, &cause, sides[0].rank, sides[1].rank);
}

static void describe_plan(struct text *text, const struct group *group, uint32_t host,
                          struct choice choice)
{
    text_add(text, "the daemon on %s chose %s on %u channel%s", group->roster->hosts[host].name,
             or_unknown(algorithm_name(choice.algorithm)), choice.channels,
             choice.channels == 1 ? "" : "s");
}

bool mismatch_check_plan(struct op *op, uint32_t host, struct choice own, struct choice theirs)
{
    struct group *group = op->group;
    if (own.algorithm == theirs.algorithm && own.channels == theirs.channels)
        return true;
    if (group->fault.status)
        return false;
    uint32_t hosts[] = {group->roster->self, host};
    struct choice choices[] = {own, theirs};
    bool swap = host < hosts[0];
    struct text cause;
    describe_call(&cause, op->first);
    text_add(&cause, "daemons disagree on the plan: ");
    describe_plan(&cause, group, hosts[swap], choices[swap]);
    text_add(&cause, ", but ");
    describe_plan(&cause, group, hosts[!swap], choices[!swap]);
    text_add(&cause, "; run the same build of colld on both");
    return report(group, &cause);
}

bool mismatch_check_pair(struct op *op, struct side sender, uint64_t sent,
                         const struct call *receiver)
{
    uint64_t expected = receiver->counts[group_layout(op->group)->size + sender.rank];
    if (sent == expected)
        return true;
    struct text cause;
    describe_op(&cause, op->group, CALL_ALL_TO_ALL_V, op->name);
    text_add(&cause, "ranks disagree: ");
    describe_caller(&cause, op->group, sender);
    text_add(&cause, " passed in_counts[%u] = %" PRIu64 ", but ", receiver->member->rank, sent);
    describe_caller(&cause, op->group, side_of(receiver));
    text_add(&cause, " passed out_counts[%u] = %" PRIu64, sender.rank, expected);
    return report_ranks(op->group, &cause, sender.rank, receiver->member->rank);
}

bool mismatch_check_local_counts(struct op *op)
{
    const struct group *group = op->group;
    for (uint32_t from = 0; from < group->member_count; from++)
        for (uint32_t to = 0; to < group->member_count; to++)
            if (!mismatch_check_pair(op, side_of(op->calls[from]),
                                     op->calls[from]->counts[group->members[to].rank],
                                     op->calls[to]))
                return false;
    return true;
}

bool mismatch_check_send(const struct call *receive, struct side sender)
{
    const struct shape *sent = sender.shape;
    struct group *group = receive->member->group;
    const struct shape *expected = &receive->shape;
    if (sent->count == expected->count && sent->type == expected->type &&
        sent->label == expected->label)
        return true;
    struct text cause;
    describe_transfer(&cause, group, receive->member->rank, expected, receive->tag, NULL);
    text_add(&cause, "ranks disagree: ");
    describe_caller(&cause, group, sender);
    text_add(&cause, " sends count %" PRIu64 ", type ", sent->count);
    shape_add_type(&cause, sent);
    text_add(&cause, ", but ");
    describe_caller(&cause, group, side_of(receive));
    text_add(&cause, " receives count %" PRIu64 ", type ", expected->count);
    shape_add_type(&cause, expected);
    return report_ranks(group, &cause, sender.rank, receive->member->rank);
}

void mismatch_report_peer(struct op *op, uint32_t host)
{
    fault_host_lost(op->group, host, "its daemon sent a payload of the wrong size");
}
