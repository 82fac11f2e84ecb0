/* Who waits for whom. A stalled operation is held up by ranks, and the process of such a rank may
 * itself wait in another operation, in any group. The search follows that outwards. A rank that
 * waits for nobody is the culprit; if there is none, the operations wait for each other. */
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/support/phrases.h"

#define CHAIN_LINES_MAX 8

struct wait {
    struct map_node by_identity;
    const struct op_view *op;
    struct rank_list blockers;
    bool queued, in_walk;
    struct wait *from; /* the wait that led the search here */
    struct wait *next; /* that of its first blocker */
};

struct search {
    struct verdict_builder *builder;
    int64_t budget;
    bool gave_up; /* on the last call, for want of budget */
    struct map waits;
    struct wait **queue;
    size_t n_queue;
};

static const CallView *call_with_busy_stream(const RankView *rank, uint64_t patience)
{
    for (size_t i = 0; i < rank->n_calls; i++)
        if (rank->calls[i]->held && rank->calls[i]->age_ns >= patience)
            return rank->calls[i];
    return NULL;
}

/* It has called, but does not deliver its data. */
static bool is_stuck(const RankView *rank, uint64_t patience)
{
    return rank->copying_ns >= patience || call_with_busy_stream(rank, patience);
}

static struct rank_list stuck_ranks(struct search *search, const GroupView *group)
{
    const struct findings *findings = search->builder->findings;
    struct ranks ranks = findings_ranks(findings, group->id);
    struct rank_list stuck = {0};
    if (search->budget <= 0)
        return stuck;
    each_report (other, ranks) {
        search->budget -= 1 + (int64_t)other->rank->n_calls;
        if (is_stuck(other->rank, findings->patience))
            APPEND(search->builder->arena, &stuck, ranks) = other->rank->rank;
    }
    return stuck;
}

/* NULL if the call is young, nobody holds it up, or the search has gone as far as it may. */
static struct wait *wait_in(struct search *search, const struct rank_report *report, size_t index)
{
    struct arena *arena = search->builder->arena;
    const struct findings *findings = search->builder->findings;
    if (report->rank->calls[index]->age_ns < findings->patience)
        return NULL;
    uint64_t identity = call_identity(report, index);
    struct map_node *node = map_find(&search->waits, identity);
    struct wait *wait = node ? container_of(node, struct wait, by_identity) : NULL;
    if (!wait) {
        const struct op_view *op = op_view_of(arena, findings, report, index, &search->budget);
        search->gave_up = !op;
        if (!op)
            return NULL;
        wait = arena_alloc(arena, 1, sizeof(*wait));
        map_insert(&search->waits, &wait->by_identity, identity);
        wait->op = op;
        wait->blockers = op->missing.n_ranks ? op->missing : stuck_ranks(search, report->group);
    }
    return wait->blockers.n_ranks ? wait : NULL;
}

static const struct rank_report *blocker(const struct search *search, const struct wait *wait,
                                         size_t i)
{
    return findings_rank(search->builder->findings, wait->op->caller->group->id,
                         wait->blockers.ranks[i]);
}

static uint64_t newest_age(const struct rank_report *report)
{
    return report->rank->calls[report->rank->n_calls - 1]->age_ns;
}

/* A blocked process is in its newest call. Older ones are asynchronous, and hold nothing up. */
static struct wait *wait_of_process(struct search *search, const struct rank_report *report)
{
    const struct findings *findings = search->builder->findings;
    if (report->rank->departure || is_stuck(report->rank, findings->patience) ||
        report->rank->process == COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED)
        return NULL;
    const struct rank_report *const *roles;
    const struct rank_report *newest = NULL;
    for (size_t i = findings_process(findings, report, &roles); i--;) {
        const struct rank_report *role = roles[i];
        /* Two ranks of one group are two threads, and pid 0 is any process out of sight. */
        bool same = role == report || (role->group->id != report->group->id && role->rank->pid);
        if (same && role->rank->n_calls && !role->group->status &&
            (!newest || newest_age(role) < newest_age(newest)))
            newest = role;
    }
    return newest ? wait_in(search, newest, newest->rank->n_calls - 1) : NULL;
}

static void enqueue(struct search *search, struct wait *wait, struct wait *from)
{
    if (!wait || wait->queued)
        return;
    wait->queued = true;
    wait->from = from;
    APPEND(search->builder->arena, search, queue) = wait;
}

static bool is_elsewhere(const struct search *search, const struct wait *wait)
{
    return wait->op->caller->group->id != search->builder->subject->id;
}

static void say_wait(const struct search *search, const struct wait *wait, bool with_group)
{
    const struct op_view *op = wait->op;
    const GroupView *group = op->caller->group;
    struct text line = {0};
    if (with_group)
        text_add(&line, "in \"%s\", ", *group->description ? group->description : group->name);
    if (op->arrived.n_ranks == 1)
        say_rank(&line, op->caller);
    else
        say_ranks(&line, group, op->arrived.ranks, op->arrived.n_ranks);
    text_add(&line, " %s waited ", op->arrived.n_ranks == 1 ? "has" : "have");
    phrase_duration(&line, op->call->age_ns);
    text_add(&line, " in ");
    say_call_in(&line, group, op->call);
    text_add(&line, " for ");
    if (wait->blockers.n_ranks == 1)
        say_rank(&line, blocker(search, wait, 0));
    else
        say_ranks(&line, group, wait->blockers.ranks, wait->blockers.n_ranks);
    verdict_add_line(search->builder, &line);
}

/* A process that has gone on to other groups is best found by its last call there. */
static void say_later_call(struct text *line, const struct findings *findings,
                           const struct rank_report *report)
{
    const struct rank_report *const *roles;
    const struct rank_report *latest = report;
    for (size_t i = report->rank->pid ? findings_process(findings, report, &roles) : 0; i--;) {
        const CallView *last = roles[i]->rank->last;
        if (last && *last->site && roles[i]->group->id != report->group->id &&
            (!latest->rank->last || last->age_ns < latest->rank->last->age_ns))
            latest = roles[i];
    }
    if (latest == report)
        return;
    text_add(line, "; its process last called in ");
    phrase_group(line, latest->group->name, latest->group->description, "");
    phrase_site(line, latest->rank->last->site);
}

static void say_culprit(const struct search *search, const struct rank_report *report)
{
    uint64_t patience = search->builder->findings->patience;
    struct text line = {0};
    say_condition(&line, report);
    say_later_call(&line, search->builder->findings, report);
    if (call_with_busy_stream(report->rank, patience)) {
        text_add(&line, "; its GPU stream has not reached ");
        say_call_in(&line, report->group, call_with_busy_stream(report->rank, patience));
    } else if (report->rank->copying_ns >= patience) {
        text_add(&line, "; it is midway through copying its data");
    }
    for (size_t i = 0; report->rank->pid && i < report->host->n_joins; i++)
        if (report->host->joins[i]->pid == report->rank->pid)
            text_add(&line, "; it waits for group \"%s\" to form", report->host->joins[i]->name);
    verdict_add_line(search->builder, &line);
}

static void blame_blockers(const struct search *search, const struct wait *wait)
{
    for (size_t i = 0; i < wait->blockers.n_ranks; i++)
        verdict_add_culprit(search->builder, wait->blockers.ranks[i]);
}

/* Says the waits from `first` on, each once. */
static void say_chain(const struct search *search, struct wait *first, bool with_groups)
{
    size_t count = 0;
    for (struct wait *wait = first; wait && wait->queued; wait = wait->next) {
        wait->queued = false;
        if (count++ < CHAIN_LINES_MAX)
            say_wait(search, wait, with_groups);
    }
    struct text line;
    text_set(&line, "and so on, through %zu calls in all", count);
    if (count > CHAIN_LINES_MAX)
        verdict_add_line(search->builder, &line);
}

static void report_missing(struct search *search, struct wait *last, struct rank_list culprits)
{
    struct verdict_builder *builder = search->builder;
    const GroupView *group = last->op->caller->group;
    struct text line = {0};
    say_ranks(&line, group, culprits.ranks, culprits.n_ranks);
    if (is_elsewhere(search, last)) {
        text_add(&line, " of ");
        phrase_group(&line, group->name, group->description, "");
    }
    text_add(&line, " %s missing", culprits.n_ranks == 1 ? "is" : "are");
    verdict_set(builder, VERDICT(MISSING), line.chars);

    struct wait *first = last;
    bool crosses = is_elsewhere(search, last);
    for (last->next = NULL; first->from; first = first->from) {
        first->from->next = first;
        crosses |= is_elsewhere(search, first);
    }
    say_chain(search, first, crosses);
    for (size_t i = 0; i < culprits.n_ranks; i++) {
        if (i < NAMED_MAX)
            say_culprit(search, findings_rank(builder->findings, group->id, culprits.ranks[i]));
        if (!is_elsewhere(search, last))
            verdict_add_culprit(builder, culprits.ranks[i]);
    }
    if (is_elsewhere(search, last))
        blame_blockers(search, first);
}

static void report_cycle(struct search *search)
{
    struct wait *first = search->queue[0];
    const struct wait *smallest = first;
    bool crosses = false;
    for (struct wait *wait = first; !wait->in_walk; wait = wait->next) {
        wait->in_walk = true;
        crosses |= is_elsewhere(search, wait);
        if (!is_elsewhere(search, wait) && wait->blockers.n_ranks < smallest->blockers.n_ranks)
            smallest = wait;
    }
    if (crosses)
        verdict_set(search->builder, VERDICT(DEADLOCK), "ranks wait for each other across groups");
    else
        verdict_set(search->builder, VERDICT(NEVER_MEET),
                    "ranks wait for each other in calls that never meet");
    say_chain(search, first, crosses);
    blame_blockers(search, smallest);
}

/* Returns the blockers that wait for nobody, and queues the waits of the others. If there are none,
 * but the search cannot follow some, it returns those. */
static struct rank_list expand(struct search *search, struct wait *wait)
{
    struct rank_list culprits = {0};
    struct rank_list unfollowed = {0};
    for (size_t i = 0; i < wait->blockers.n_ranks; i++) {
        search->gave_up = false;
        struct wait *theirs = wait_of_process(search, blocker(search, wait, i));
        struct rank_list *list = search->gave_up ? &unfollowed : &culprits;
        enqueue(search, theirs, wait);
        if (!theirs)
            APPEND(search->builder->arena, list, ranks) = wait->blockers.ranks[i];
        if (!wait->next)
            wait->next = theirs;
    }
    return culprits.n_ranks ? culprits : unfollowed;
}

bool judge_waits(struct verdict_builder *builder)
{
    struct search search = {.builder = builder, .budget = VIEW_BUDGET};
    struct rank_list culprits = {0};
    size_t done = 0;
    for (size_t root = 0; root < builder->ops.n_all && !culprits.n_ranks; root++) {
        const struct op_view *op = builder->ops.all[root];
        size_t index = 0;
        while (op->caller->rank->calls[index] != op->call)
            index++;
        enqueue(&search, wait_in(&search, op->caller, index), NULL);
        while (done < search.n_queue && !culprits.n_ranks)
            culprits = expand(&search, search.queue[done++]);
    }
    if (culprits.n_ranks)
        report_missing(&search, search.queue[done - 1], culprits);
    else if (search.n_queue)
        report_cycle(&search);
    map_fini(&search.waits);
    return search.n_queue;
}
