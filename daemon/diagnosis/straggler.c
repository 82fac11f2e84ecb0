/* Who is usually last. All ranks stop waiting at the same moment, so the last to call is the one
 * that waited least, and no clocks have to agree. Only ordered collectives count: a keyed call is
 * expected to come in its own time. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/capture.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/shape.h"
#include "proto/support/phrases.h"

#define ROUNDS_MAX 64
#define ROUNDS_MIN 8
/* Less than this is the scheduler's doing. */
#define MARGIN_MIN (2 * MILLISECOND)

/* One collective. */
struct round {
    size_t reports;
    const struct rank_report *last;
    uint64_t least_wait, next_wait;
};

static bool counts(const CallView *record)
{
    return !record->keyed && !kind_is_p2p(record->kind) && !record->status;
}

static void enter(struct round *round, const struct rank_report *report, uint64_t wait)
{
    if (!round->reports++)
        round->least_wait = round->next_wait = UINT64_MAX;
    round->next_wait = min_u64(round->next_wait, max_u64(round->least_wait, wait));
    if (wait <= round->least_wait) {
        round->least_wait = wait;
        round->last = report;
    }
}

/* Fills in the latest rounds that every rank has reported. Returns how many. */
static size_t collect(struct ranks ranks, struct round rounds[ROUNDS_MAX])
{
    uint64_t end = UINT64_MAX;
    each_report (report, ranks)
        end = min_u64(end, report->rank->ordered_made);
    each_report (report, ranks) {
        for (size_t i = 0; i < report->rank->n_records; i++) {
            const CallView *record = report->rank->records[i];
            if (counts(record) && record->sequence < end && end - record->sequence <= ROUNDS_MAX)
                enter(&rounds[end - record->sequence - 1], report, record->wait_ns);
        }
    }
    size_t whole = 0;
    for (size_t i = 0; i < ROUNDS_MAX; i++)
        if (rounds[i].reports == ranks.count)
            rounds[whole++] = rounds[i];
    return whole;
}

static uint64_t margin(const struct round *round)
{
    return round->next_wait - round->least_wait;
}

/* The rounds that `report` held up. Returns how many, and their margins. */
static size_t late_rounds(const struct round *rounds, size_t count,
                          const struct rank_report *report, uint64_t margins[ROUNDS_MAX])
{
    size_t late = 0;
    for (size_t i = 0; i < count; i++)
        if (rounds[i].last == report && margin(&rounds[i]) >= MARGIN_MIN)
            margins[late++] = margin(&rounds[i]);
    return late;
}

bool judge_straggler(struct verdict_builder *builder)
{
    struct round rounds[ROUNDS_MAX] = {0};
    uint64_t margins[ROUNDS_MAX];
    size_t count = builder->ranks.count > 1 ? collect(builder->ranks, rounds) : 0;
    /* A step of training is often one late collective and many that follow at once, so only those
     * count in which somebody was late. */
    size_t delayed = 0;
    for (size_t i = 0; i < count; i++)
        delayed += margin(&rounds[i]) >= MARGIN_MIN;
    for (size_t i = 0; i < count; i++) {
        const struct rank_report *report = rounds[i].last;
        size_t late = late_rounds(rounds, count, report, margins);
        if (late < ROUNDS_MIN || 4 * late < 3 * delayed)
            continue;
        struct text line;
        qsort(margins, late, sizeof(*margins), compare_u64);
        text_set(&line, "rank %u is a straggler", report->rank->rank);
        verdict_set(builder, VERDICT(STRAGGLER), line.chars);
        verdict_add_culprit(builder, report->rank->rank);
        line.length = 0;
        say_rank(&line, report);
        text_add(&line, " was last in %zu of the last %zu collectives, typically by ", late, count);
        phrase_duration(&line, margins[late / 2]);
        verdict_add_line(builder, &line);
        return true;
    }
    return false;
}
