/* What a daemon has learnt by asking others, and an index of the ranks in it. Verdicts, and the
 * lists of operations, peers and spans, are functions of this alone. */
#pragma once

#include <stdbool.h>

#include "daemon/diagnosis/views.h"
#include "proto/support/text.h"

/* A daemon that was asked. */
struct contact {
    const char *address; /* empty for this one */
    const Snapshot *snapshot;
    const char *error; /* if there is no snapshot */
    uint64_t answer_ns;
};

/* A rank of a group, as its own daemon reported it. */
struct rank_report {
    const Snapshot *host;
    const GroupView *group;
    const RankView *rank;
};

struct ranks {
    const struct rank_report *first;
    size_t count;
};

struct findings {
    /* What the question is about: the part of this daemon's first snapshot that it names. */
    const Snapshot *subjects;
    struct contact **contacts;
    size_t n_contacts;
    /* Snapshots are not simultaneous, so a call younger than this proves nothing. */
    uint64_t patience;
    uint64_t link_bandwidth; /* the setting */

    /* From findings_index(). */
    struct rank_report *reports;           /* by group, then rank */
    const struct rank_report **by_process; /* by daemon, then pid */
    size_t n_reports;
};

/* The groups, joins and formations that a user's `name` means; see diagnosis.proto. */
Snapshot *choose_subjects(struct arena *arena, const Snapshot *own, const char *name);

void findings_index(struct arena *arena, struct findings *findings);
struct ranks findings_ranks(const struct findings *findings, uint64_t group);
/* These return NULL if there is none. */
const struct rank_report *findings_rank(const struct findings *findings, uint64_t group,
                                        uint32_t rank);
const struct contact *findings_contact(const struct findings *findings, const char *address);
/* Why one of a subject's hosts has not reported. */
const char *findings_silence(const struct findings *findings, const HostView *host);
/* All that the process of `report` is, in any group. Returns how many. */
size_t findings_process(const struct findings *findings, const struct rank_report *report,
                        const struct rank_report *const **first);

#define each_report(each, ranks)                                                                   \
    for (const struct rank_report *(each) = (ranks).first; (each) < (ranks).first + (ranks).count; \
         (each)++)
