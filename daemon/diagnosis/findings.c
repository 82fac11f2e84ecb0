#include "daemon/diagnosis/findings.h"

#include <stdlib.h>
#include <string.h>

#define ID_DIGITS_MIN 8

static bool is_named(struct arena *arena, const GroupView *group, const char *name)
{
    size_t length = strlen(name);
    return !length || strcmp(group->name, name) == 0 || strcmp(group->description, name) == 0 ||
           (length >= ID_DIGITS_MIN && strncmp(id_string(arena, group->id), name, length) == 0);
}

Snapshot *choose_subjects(struct arena *arena, const Snapshot *own, const char *name)
{
    Snapshot *chosen = message_new(arena, &colld__peer__snapshot__descriptor);
    GroupView *last_gone = NULL;
    chosen->daemon = own->daemon;
    for (size_t i = 0; i < own->n_groups; i++) {
        GroupView *group = own->groups[i];
        if (!is_named(arena, group, name))
            continue;
        if (!group->gone)
            APPEND(arena, chosen, groups) = group;
        else if (!last_gone || group->broken_ns < last_gone->broken_ns)
            last_gone = group;
    }
    for (size_t i = 0; i < own->n_joins; i++)
        if (!*name || strcmp(own->joins[i]->name, name) == 0 ||
            strcmp(own->joins[i]->description, name) == 0)
            APPEND(arena, chosen, joins) = own->joins[i];
    for (size_t i = 0; i < own->n_formations; i++)
        if (!*name || strcmp(own->formations[i]->name, name) == 0 ||
            strcmp(own->formations[i]->description, name) == 0)
            APPEND(arena, chosen, formations) = own->formations[i];
    if (last_gone && !chosen->n_groups && !chosen->n_joins && !chosen->n_formations)
        APPEND(arena, chosen, groups) = last_gone;
    return chosen;
}

static int compare_pairs(uint64_t a_major, uint64_t a_minor, uint64_t b_major, uint64_t b_minor)
{
    if (a_major != b_major)
        return a_major < b_major ? -1 : 1;
    return (a_minor > b_minor) - (a_minor < b_minor);
}

static int by_group(const void *left, const void *right)
{
    const struct rank_report *a = left;
    const struct rank_report *b = right;
    return compare_pairs(a->group->id, a->rank->rank, b->group->id, b->rank->rank);
}

static int by_process(const void *left, const void *right)
{
    const struct rank_report *a = *(const struct rank_report *const *)left;
    const struct rank_report *b = *(const struct rank_report *const *)right;
    return compare_pairs(a->host->daemon, a->rank->pid, b->host->daemon, b->rank->pid);
}

/* A daemon may have been asked under two addresses. */
static bool is_repeat(const struct findings *findings, size_t index)
{
    for (size_t i = 0; i < index; i++) {
        const Snapshot *earlier = findings->contacts[i]->snapshot;
        if (earlier && earlier->daemon == findings->contacts[index]->snapshot->daemon)
            return true;
    }
    return false;
}

/* Daemons leave out what the asker has, and older ones have no labels. */
static void lend_labels(const struct findings *findings, const GroupView *subject)
{
    struct ranks ranks = findings_ranks(findings, subject->id);
    each_report (report, ranks) {
        GroupView *view = (GroupView *)report->group;
        view->description = subject->description;
        view->global_ranks = subject->global_ranks;
        view->n_global_ranks = subject->n_global_ranks;
    }
}

void findings_index(struct arena *arena, struct findings *findings)
{
    findings->reports = arena_alloc(arena, 1, sizeof(struct rank_report)); /* never NULL */
    for (size_t i = 0; i < findings->n_contacts; i++) {
        const Snapshot *host = findings->contacts[i]->snapshot;
        if (!host || is_repeat(findings, i))
            continue;
        for (size_t g = 0; g < host->n_groups; g++)
            for (size_t r = 0; r < host->groups[g]->n_ranks; r++)
                APPEND(arena, findings, reports) =
                    (struct rank_report){host, host->groups[g], host->groups[g]->ranks[r]};
    }
    qsort(findings->reports, findings->n_reports, sizeof(struct rank_report), by_group);
    findings->by_process = arena_alloc(arena, findings->n_reports, sizeof(struct rank_report *));
    for (size_t i = 0; i < findings->n_reports; i++)
        findings->by_process[i] = &findings->reports[i];
    qsort(findings->by_process, findings->n_reports, sizeof(struct rank_report *), by_process);
    for (size_t i = 0; i < findings->subjects->n_groups; i++)
        lend_labels(findings, findings->subjects->groups[i]);
}

/* The first that is not before this rank of this group. */
static const struct rank_report *lower_bound(const struct findings *findings, uint64_t group,
                                             uint64_t rank)
{
    size_t low = 0;
    for (size_t high = findings->n_reports; low < high;) {
        const struct rank_report *middle = &findings->reports[(low + high) / 2];
        if (compare_pairs(middle->group->id, middle->rank->rank, group, rank) < 0)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    }
    return &findings->reports[low];
}

struct ranks findings_ranks(const struct findings *findings, uint64_t group)
{
    const struct rank_report *first = lower_bound(findings, group, 0);
    return (struct ranks){first, (size_t)(lower_bound(findings, group, UINT64_MAX) - first)};
}

const struct rank_report *findings_rank(const struct findings *findings, uint64_t group,
                                        uint32_t rank)
{
    const struct rank_report *report = lower_bound(findings, group, rank);
    return report < lower_bound(findings, group, (uint64_t)rank + 1) ? report : NULL;
}

size_t findings_process(const struct findings *findings, const struct rank_report *report,
                        const struct rank_report *const **first)
{
    const struct rank_report *const *all = findings->by_process;
    const struct rank_report *const *start =
        bsearch(&report, all, findings->n_reports, sizeof(struct rank_report *), by_process);
    const struct rank_report *const *end = start;
    while (start > all && by_process(start - 1, &report) == 0)
        start--;
    while (end < all + findings->n_reports && by_process(end, &report) == 0)
        end++;
    *first = start;
    return (size_t)(end - start);
}

const struct contact *findings_contact(const struct findings *findings, const char *address)
{
    for (size_t i = 0; i < findings->n_contacts; i++)
        if (strcmp(findings->contacts[i]->address, address) == 0)
            return findings->contacts[i];
    return NULL;
}

const char *findings_silence(const struct findings *findings, const HostView *host)
{
    bool own = host->id == findings->subjects->daemon;
    const struct contact *contact = findings_contact(findings, own ? "" : host->address);
    if (!contact)
        return "it has no address";
    if (!contact->snapshot)
        return contact->error;
    return contact->snapshot->daemon == host->id ? NULL : "another daemon has taken its place";
}
