/* Who keeps the others waiting, and what that costs. All ranks stop waiting at the same moment, so
 * a rank that waited less than the median rank called that much later, and no clocks have to agree.
 * Only ordered collectives count: a keyed call is expected to come in its own time.
 *
 * A step of training is often one late call and a hundred that follow at once. So what counts is
 * the time lost, and not how many calls were late. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/capture.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/shape.h"
#include "proto/support/phrases.h"

/* A call that is late by less than this is on time. */
#define MARGIN_MIN (2 * MILLISECOND)
/* Shorter delays may be the scheduler's, which can keep one rank on a busy core for seconds. So
 * they have to add up to much more than long ones. */
#define LONG_DELAY (100 * MILLISECOND)
#define LOSS_MIN (500 * MILLISECOND)
#define EARLIER_LOSS_MIN SECOND
#define EARLIER_LOSS_MIN_IF_SHORT (5 * SECOND)
/* A straggler costs a twentieth of the group's time, and four times what the median rank does. */
#define SHARE_DIVISOR 20
#define TIMES_THE_USUAL 4

struct sample {
    uint64_t *values;
    size_t n_values;
};

/* The latest collectives, the newest first. */
struct rounds {
    uint64_t end; /* the sequence number after them */
    size_t whole; /* those that every rank has reported */
    struct round {
        struct sample waits;
        bool whole;
        uint64_t usual_wait;
    } all[VERDICT_RECORDS];
};

/* What one rank has cost in those. */
struct loss {
    const struct rank_report *report;
    size_t late;
    uint64_t longest, summed; /* of the margins of those calls */
    uint64_t lost;            /* less than `summed` if late calls overlap */
    uint64_t lost_long;       /* the part of that in long delays */
    uint64_t span;            /* that the rounds took */
};

/* Of an even number, the higher or the lower of the two in the middle. */
static uint64_t median(struct sample sample, bool higher)
{
    if (!sample.n_values)
        return 0;
    qsort(sample.values, sample.n_values, sizeof(uint64_t), compare_u64);
    return sample.values[(sample.n_values - !higher) / 2];
}

static struct round *round_of(struct rounds *rounds, const CallView *record)
{
    if (record->keyed || kind_is_p2p(record->kind) || record->status ||
        record->sequence >= rounds->end || rounds->end - record->sequence > VERDICT_RECORDS)
        return NULL;
    return &rounds->all[rounds->end - record->sequence - 1];
}

static struct rounds *collect(struct arena *arena, struct ranks ranks)
{
    struct rounds *rounds = arena_alloc(arena, 1, sizeof(*rounds));
    rounds->end = UINT64_MAX;
    each_report (report, ranks)
        rounds->end = min_u64(rounds->end, report->rank->ordered_made);
    each_report (report, ranks) {
        for (size_t i = 0; i < report->rank->n_records; i++) {
            struct round *round = round_of(rounds, report->rank->records[i]);
            if (round)
                APPEND(arena, &round->waits, values) = report->rank->records[i]->wait_ns;
        }
    }
    for (struct round *round = rounds->all; round < rounds->all + VERDICT_RECORDS; round++) {
        round->whole = round->waits.n_values == ranks.count;
        round->usual_wait = median(round->waits, true);
        rounds->whole += round->whole;
    }
    return rounds;
}

/* The others waited from `margin` before a call until it was made. Asynchronous calls share such a
 * wait, so this goes back in time, and counts each moment once. */
static struct loss measure(struct rounds *rounds, const struct rank_report *report)
{
    struct loss loss = {report};
    uint64_t counted = 0;
    uint64_t newest = UINT64_MAX;
    for (size_t i = report->rank->n_records; i--;) {
        const CallView *record = report->rank->records[i];
        const struct round *round = round_of(rounds, record);
        if (!round || !round->whole)
            continue;
        uint64_t margin = round->usual_wait - min_u64(round->usual_wait, record->wait_ns);
        uint64_t due = record->age_ns + margin;
        newest = min_u64(newest, record->age_ns);
        loss.span = max_u64(loss.span, due - newest);
        if (margin < MARGIN_MIN)
            continue;
        loss.late++;
        loss.longest = max_u64(loss.longest, margin);
        loss.summed += margin;
        uint64_t lost = due - min_u64(due, max_u64(counted, record->age_ns));
        loss.lost += lost;
        loss.lost_long += margin >= LONG_DELAY ? lost : 0;
        counted = max_u64(counted, due);
    }
    return loss;
}

static bool stands_out(const struct loss *loss, uint64_t usual_loss)
{
    return loss->lost && loss->lost >= loss->span / SHARE_DIVISOR &&
           loss->lost / TIMES_THE_USUAL >= usual_loss;
}

/* One or two delays may be a checkpoint. If the rounds hold no more than that, as when steps are
 * long, the ranks' totals show whether it went on before them. */
static bool is_habit(const struct loss *loss, uint64_t usual_total_wait)
{
    if (loss->lost_long >= LOSS_MIN && loss->lost_long / 2 > loss->longest + loss->longest / 8)
        return true;
    const struct rank_report *report = loss->report;
    uint64_t ever = usual_total_wait - min_u64(usual_total_wait, report->rank->wait_ns);
    uint64_t earlier = ever - min_u64(ever, loss->summed);
    bool mostly_long = loss->lost_long > loss->lost / 2;
    return earlier >= (mostly_long ? EARLIER_LOSS_MIN : EARLIER_LOSS_MIN_IF_SHORT) &&
           earlier / 2 >= loss->longest && ever >= report->group->age_ns / SHARE_DIVISOR;
}

static void say_loss(struct text *line, const struct loss *loss, size_t rounds)
{
    say_rank(line, loss->report);
    text_add(line, " was late in %zu of the last %zu collectives, by up to ", loss->late, rounds);
    phrase_duration(line, loss->longest);
    text_add(line, "; that cost ");
    phrase_duration(line, loss->lost);
    text_add(line, " of ");
    phrase_duration(line, loss->span);
}

static void accuse(struct verdict_builder *builder, const struct loss *losses, size_t count,
                   size_t rounds)
{
    struct text line = {0};
    for (size_t i = 0; i < count; i++)
        verdict_add_culprit(builder, losses[i].report->rank->rank);
    say_ranks(&line, builder->subject, builder->verdict->culprits, count);
    text_add(&line, "%s", count == 1 ? " is a straggler" : " are stragglers");
    verdict_set(builder, VERDICT(STRAGGLER), line.chars);
    for (size_t i = 0; i < count && i < NAMED_MAX; i++) {
        line.length = 0;
        say_loss(&line, &losses[i], rounds);
        verdict_add_line(builder, &line);
    }
}

bool judge_straggler(struct verdict_builder *builder)
{
    struct arena *arena = builder->arena;
    struct rounds *rounds = collect(arena, builder->ranks);
    struct loss *losses = arena_alloc(arena, builder->ranks.count, sizeof(*losses));
    struct sample lost = {0};
    struct sample waited = {0};
    for (size_t i = 0; i < builder->ranks.count; i++) {
        losses[i] = measure(rounds, &builder->ranks.first[i]);
        APPEND(arena, &lost, values) = losses[i].lost;
        APPEND(arena, &waited, values) = losses[i].report->rank->wait_ns;
    }
    uint64_t usual_loss = median(lost, false);
    uint64_t usual_total_wait = median(waited, true);
    size_t accused = 0;
    struct loss worst = {0};
    for (size_t i = 0; i < builder->ranks.count; i++) {
        if (!stands_out(&losses[i], usual_loss))
            continue;
        if (losses[i].lost > worst.lost)
            worst = losses[i];
        if (is_habit(&losses[i], usual_total_wait))
            losses[accused++] = losses[i];
    }
    if (accused) {
        accuse(builder, losses, accused, rounds->whole);
    } else if (worst.lost >= LOSS_MIN) {
        struct text line = {0};
        say_loss(&line, &worst, rounds->whole);
        verdict_add_remark(builder, &line);
    }
    return accused;
}
