/* Which link holds a group back. A slow link slows the whole ring, so bytes a second are alike on
 * all links and tell nothing. What differs is how fast a chunk crosses once it has begun to: see
 * link/meter.h. A link is slow if that takes much of the time, and other links do it much faster.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/support/phrases.h"

/* A link holds the group back if it is awaited for a quarter of the time, and this long. */
#define SHARE_DIVISOR 4
#define AWAITED_MIN SECOND
/* A link that has carried less has not shown what it can do. */
#define BYTES_MIN (1U << 20)
#define TIMES_SLOWER 4
/* Two hosts have no third to compare with, so the setting `link_bandwidth` stands in, loosely. */
#define TIMES_SLOWER_THAN_SETTING 200

struct end {
    struct map_node by_id;
    const HostView *host;
    const Snapshot *snapshot;
    bool blamed;
};

/* All the links between two hosts, in one direction. */
struct path {
    struct end *from, *to;
    uint64_t rate, awaited, span;
    bool proven;
};

struct paths {
    struct path *all;
    size_t n_all;
};

static struct path measure(struct end *from, struct end *to, const LinkView *link, uint64_t age)
{
    double rate = (double)link->recent_bytes * SECOND / (double)max_u64(1, link->recent_awaited_ns);
    uint64_t span = min_u64(link->recent_span_ns, age);
    return (struct path){from,
                         to,
                         rate < 0x1p63 ? (uint64_t)rate : UINT64_MAX,
                         min_u64(link->recent_awaited_ns, span),
                         span,
                         link->recent_bytes >= BYTES_MIN};
}

static int slowest_first(const void *left, const void *right)
{
    const struct path *a = left;
    const struct path *b = right;
    return (a->rate > b->rate) - (a->rate < b->rate);
}

static bool holds_back(const struct path *path)
{
    return path->awaited >= AWAITED_MIN && path->awaited >= path->span / SHARE_DIVISOR;
}

/* Those between the subject's hosts that have been in real use, the slowest first. */
static struct paths find_paths(const struct verdict_builder *builder, struct end *ends)
{
    const GroupView *subject = builder->subject;
    struct paths paths = {0};
    struct map by_id = {0};
    for (size_t i = 0; i < subject->n_hosts; i++) {
        const HostView *host = ends[i].host = subject->hosts[i];
        const struct rank_report *report =
            host->n_ranks ? findings_rank(builder->findings, subject->id, host->ranks[0]) : NULL;
        ends[i].snapshot = report ? report->host : NULL;
        map_insert(&by_id, &ends[i].by_id, host->id);
    }
    for (struct end *to = ends; to < ends + subject->n_hosts; to++) {
        for (size_t i = 0; to->snapshot && i < to->snapshot->n_links; i++) {
            const LinkView *link = to->snapshot->links[i];
            struct map_node *from = map_find(&by_id, link->daemon);
            if (!from)
                continue;
            struct path path =
                measure(container_of(from, struct end, by_id), to, link, subject->age_ns);
            if (path.proven || holds_back(&path))
                APPEND(builder->arena, &paths, all) = path;
        }
    }
    map_fini(&by_id);
    if (paths.n_all)
        qsort(paths.all, paths.n_all, sizeof(struct path), slowest_first);
    return paths;
}

/* Links serve all groups, and one that makes no calls loses nothing to them. */
static bool has_called_within(struct ranks ranks, uint64_t span)
{
    each_report (report, ranks)
        if (report->rank->pending || (report->rank->last && report->rank->last->age_ns < span))
            return true;
    return false;
}

static bool touches(const struct path *path, const struct end *end)
{
    return path->from == end || path->to == end;
}

/* The one host that all of them touch, or NULL. */
static struct end *common_end(struct paths slow)
{
    bool from = true;
    bool to = true;
    for (size_t i = 1; i < slow.n_all; i++) {
        from &= touches(&slow.all[i], slow.all->from);
        to &= touches(&slow.all[i], slow.all->to);
    }
    if (from == to)
        return NULL;
    return from ? slow.all->from : slow.all->to;
}

static void say_path(struct text *line, const struct path *path)
{
    text_add(line, "data from %s to %s crosses at ", path->from->host->name, path->to->host->name);
    phrase_bytes(line, path->rate);
    text_add(line, "/s, and was awaited for ");
    phrase_duration(line, path->awaited);
    text_add(line, " of the last ");
    phrase_duration(line, path->span);
    const LinkView *sender = snapshot_link(path->from->snapshot, path->to->host->id);
    if (!sender || !sender->round_trip_ns)
        return;
    text_add(line, "; round trip ");
    phrase_duration(line, sender->round_trip_ns);
    text_add(line, ", %" PRIu64 " retransmits", sender->retransmits);
}

static void say_host(struct text *line, const struct end *end)
{
    text_add(line, "%s (%s)", end->host->name, end->host->address);
}

static void summarise(struct verdict_builder *builder, struct paths slow)
{
    struct end *host = common_end(slow);
    struct text line = {0};
    bool one_pair = true;
    for (size_t i = 0; i < slow.n_all; i++) {
        one_pair &= touches(&slow.all[i], slow.all->from) && touches(&slow.all[i], slow.all->to);
        slow.all[i].from->blamed = !host || slow.all[i].from == host;
        slow.all[i].to->blamed = !host || slow.all[i].to == host;
    }
    if (host) {
        text_add(&line, "the network of ");
        say_host(&line, host);
        text_add(&line, " is slow");
    } else if (one_pair) {
        text_add(&line, "the link between ");
        say_host(&line, slow.all->from);
        text_add(&line, " and ");
        say_host(&line, slow.all->to);
        text_add(&line, " is slow");
    } else {
        text_add(&line, "%zu links are slow", slow.n_all);
    }
    verdict_set(builder, VERDICT(SLOW_LINK), line.chars);
}

static void blame(struct verdict_builder *builder, const struct end *ends)
{
    Colld__V1__Verdict *verdict = builder->verdict;
    for (const struct end *end = ends; end < ends + builder->subject->n_hosts; end++) {
        if (end->blamed)
            APPEND(builder->arena, verdict, hosts) = end->host->address;
        for (size_t i = 0; end->blamed && i < end->host->n_ranks; i++)
            verdict_add_culprit(builder, end->host->ranks[i]);
    }
    struct text line;
    text_set(&line, "%s ", verdict->n_hosts == 1 ? "that host has" : "those hosts have");
    say_ranks(&line, builder->subject, verdict->culprits, verdict->n_culprits);
    text_add(&line, "; `collctl ping` tests a link");
    verdict_add_line(builder, &line);
}

static void accuse(struct verdict_builder *builder, struct paths slow, uint64_t usual)
{
    struct text line;
    summarise(builder, slow);
    for (size_t i = 0; i < slow.n_all && i < NAMED_MAX; i++) {
        line.length = 0;
        say_path(&line, &slow.all[i]);
        verdict_add_line(builder, &line);
    }
    bool measured = usual >= TIMES_SLOWER * slow.all->rate;
    text_set(&line, "%s", measured ? "other links reach " : "link_bandwidth is ");
    phrase_bytes(&line, measured ? usual : builder->findings->link_bandwidth);
    text_add(&line, "/s");
    verdict_add_line(builder, &line);
}

bool judge_slow_link(struct verdict_builder *builder)
{
    struct end *ends = arena_alloc(builder->arena, builder->subject->n_hosts, sizeof(*ends));
    struct paths paths = find_paths(builder, ends);
    if (!paths.n_all || !has_called_within(builder->ranks, paths.all->span))
        return false;
    /* Up to two thirds of the links touch a slow host, so the median will not do. A reader that is
     * busy finds chunks whole, and its link seems to have no limit, so the setting caps that. */
    uint64_t setting = builder->findings->link_bandwidth;
    uint64_t usual = min_u64(paths.all[paths.n_all * 3 / 4].rate, setting);
    uint64_t least =
        max_u64(usual / TIMES_SLOWER,
                builder->subject->n_hosts == 2 ? setting / TIMES_SLOWER_THAN_SETTING : 0);
    struct paths slow = {0};
    const struct path *busiest = NULL;
    for (const struct path *path = paths.all; path < paths.all + paths.n_all; path++) {
        if (holds_back(path) && path->rate < least)
            APPEND(builder->arena, &slow, all) = *path;
        if (holds_back(path) && (!busiest || path->awaited > busiest->awaited))
            busiest = path;
    }
    if (slow.n_all) {
        accuse(builder, slow, usual);
        blame(builder, ends);
    } else if (busiest && !builder->n_remarks) { /* it may be asked twice */
        struct text line;
        text_set(&line, "it waits for the network, but no link stands out: ");
        say_path(&line, busiest);
        verdict_add_remark(builder, &line);
    }
    return slow.n_all;
}
