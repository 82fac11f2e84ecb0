/* The verdicts on a group that works but is slow, from made-up snapshots. */
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/shape.h"
#include "proto/support/phrases.h"
#include "tests/support/suite.h"

#define HOSTS_MAX 8
#define MB UINT64_C(1000000)

/* One group, with rank r on host r. */
static struct arena arena;
static uint32_t size;
static Snapshot *hosts[HOSTS_MAX];
static GroupView *subject;
static uint64_t now;
static struct text said;

static RankView *rank_of(uint32_t rank)
{
    return hosts[rank]->groups[0]->ranks[0];
}

static void job_new(uint32_t host_count)
{
    size = host_count;
    now = 0;
    subject = message_new(&arena, &colld__peer__group_view__descriptor);
    subject->id = 1;
    subject->name = "train";
    subject->size = subject->host_count = size;
    for (uint32_t r = 0; r < size; r++) {
        struct text name;
        HostView *host = message_new(&arena, &colld__peer__host_view__descriptor);
        GroupView *group = message_new(&arena, &colld__peer__group_view__descriptor);
        RankView *rank = message_new(&arena, &colld__peer__rank_view__descriptor);
        hosts[r] = message_new(&arena, &colld__peer__snapshot__descriptor);
        text_set(&name, "node%u", r);
        hosts[r]->host = host->name = arena_string(&arena, name.chars);
        text_add(&name, ":7470");
        host->address = arena_string(&arena, name.chars);
        hosts[r]->daemon = host->id = 100 + r;
        group->id = subject->id;
        APPEND(&arena, host, ranks) = rank->rank = r;
        APPEND(&arena, subject, hosts) = host;
        APPEND(&arena, group, ranks) = rank;
        APPEND(&arena, hosts[r], groups) = group;
    }
}

static void pass(uint64_t time)
{
    now += time;
    subject->age_ns = now;
    for (uint32_t r = 0; r < size; r++) {
        RankView *rank = rank_of(r);
        hosts[r]->groups[0]->age_ns = now;
        for (size_t i = 0; i < rank->n_records; i++)
            rank->records[i]->age_ns += time;
    }
}

/* Each rank makes `count` calls at once, so much later than the earliest. */
static void call_late(const uint64_t *late, uint32_t count)
{
    uint64_t latest = 0;
    for (uint32_t r = 0; r < size; r++)
        latest = max_u64(latest, late[r]);
    pass(latest);
    for (uint32_t i = 0; i < size * count; i++) {
        RankView *rank = rank_of(i % size);
        CallView *record = message_new(&arena, &colld__peer__call_view__descriptor);
        record->kind = CALL_ALL_GATHER;
        record->sequence = rank->ordered_made++;
        record->age_ns = record->wait_ns = latest - late[i % size];
        rank->wait_ns += record->wait_ns;
        if (rank->n_records == VERDICT_RECORDS)
            memmove(rank->records, rank->records + 1, --rank->n_records * sizeof(CallView *));
        rank->last = APPEND(&arena, rank, records) = record;
    }
}

/* The ranks in the mask `slow` are late for its first call. The rest take a millisecond each. */
static void step(uint32_t calls, uint32_t slow, uint64_t delay)
{
    uint64_t late[HOSTS_MAX] = {0};
    for (uint32_t i = 0; i < calls; i++) {
        for (uint32_t r = 0; r < size; r++)
            late[r] = i == 0 && slow >> r & 1 ? delay : 0;
        call_late(late, 1);
        pass(MILLISECOND);
    }
}

static void steps(uint32_t count, uint32_t calls, uint32_t slow, uint64_t delay)
{
    while (count--)
        step(calls, slow, delay);
}

static void expect_verdict(Colld__V1__VerdictKind kind, const char *culprits)
{
    Snapshot subjects = COLLD__PEER__SNAPSHOT__INIT;
    struct findings findings = {
        .subjects = &subjects, .patience = SECOND, .link_bandwidth = 3000 * MB};
    APPEND(&arena, &subjects, groups) = subject;
    for (uint32_t r = 0; r < size; r++) {
        struct contact *contact = arena_alloc(&arena, 1, sizeof(*contact));
        *contact = (struct contact){subject->hosts[r]->address, hosts[r]};
        APPEND(&arena, &findings, contacts) = contact;
    }
    findings_index(&arena, &findings);
    const Colld__V1__Verdict *verdict = judge(&arena, &findings)->verdicts[0];
    struct text ranks = {0};
    said.length = 0;
    for (size_t i = 0; i < verdict->n_lines; i++)
        text_add(&said, "%s\n", verdict->lines[i]);
    phrase_ranks(&ranks, verdict->culprits, verdict->n_culprits);
    ck_assert_msg(verdict->kind == kind, "%s", said.chars);
    ck_assert_str_eq(ranks.chars, culprits);
}

#define EXPECT_SAID(part) ck_assert_msg(strstr(said.chars, part), "%s", said.chars)

START_TEST(one_late_call_in_every_step_makes_a_straggler)
{
    static const uint32_t calls[] = {1, 60, 100, 250};
    job_new(4);
    steps(5, calls[_i], 1 << 2, 700 * MILLISECOND);
    expect_verdict(VERDICT(STRAGGLER), "2");
    EXPECT_SAID("rank 2 is a straggler");
    if (calls[_i] == 60)
        EXPECT_SAID(
            "late in 4 of the last 256 collectives, by up to 700 ms; that cost 2.8 s of 3.1 s");
}
END_TEST

START_TEST(short_delays_make_a_straggler_once_they_have_added_up)
{
    job_new(4);
    steps(200, _i ? 60 : 3, 1 << 1, 20 * MILLISECOND);
    expect_verdict(VERDICT(HEALTHY), "");
    steps(150, _i ? 60 : 3, 1 << 1, 20 * MILLISECOND);
    expect_verdict(VERDICT(STRAGGLER), "1");
}
END_TEST

START_TEST(ranks_that_are_late_together_are_all_named)
{
    job_new(4);
    steps(5, 60, 1 << 2 | 1 << 3, 700 * MILLISECOND);
    expect_verdict(VERDICT(STRAGGLER), "2-3");
    EXPECT_SAID("ranks 2-3 are stragglers");
}
END_TEST

START_TEST(a_straggler_that_has_recovered_is_healthy)
{
    job_new(2);
    steps(5, 60, 1, 700 * MILLISECOND);
    expect_verdict(VERDICT(STRAGGLER), "0");
    steps(5, 60, 0, 0);
    expect_verdict(VERDICT(HEALTHY), "");
}
END_TEST

START_TEST(a_checkpoint_is_mentioned_and_not_held_against_its_rank)
{
    job_new(4);
    steps(3, 60, 0, 0);
    call_late((uint64_t[HOSTS_MAX]){20 * SECOND}, _i ? 10 : 1); /* asynchronous calls share it */
    steps(1, 60, 0, 0);
    expect_verdict(VERDICT(HEALTHY), "");
    EXPECT_SAID("that cost 20 s of 20 s");
}
END_TEST

START_TEST(being_last_by_little_is_healthy)
{
    job_new(4);
    for (int i = 0; i < 256; i++) {
        step(1, 1 << 3, 10 * MILLISECOND);
        pass(SECOND);
    }
    expect_verdict(VERDICT(HEALTHY), "");
}
END_TEST

START_TEST(ranks_that_are_late_by_turns_or_at_random_are_healthy)
{
    job_new(3);
    for (uint32_t i = 0; i < 256; i++)
        step(1, 1 << i % 3, 50 * MILLISECOND);
    expect_verdict(VERDICT(HEALTHY), "");
    for (uint64_t seed = 0; seed < 100; seed++) {
        arena_fini(&arena);
        job_new(2 + seed % 7);
        for (uint64_t i = 0; i < 300; i++) {
            uint64_t late[HOSTS_MAX] = {0};
            for (uint32_t r = 0; r < size; r++) {
                uint64_t draw = hash_mix(hash_mix(seed, i), r);
                late[r] = draw % (draw >> 60 ? 5 * MILLISECOND : 100 * MILLISECOND);
            }
            call_late(late, 1);
        }
        expect_verdict(VERDICT(HEALTHY), "");
    }
}
END_TEST

/* In the last 10 s, 40 MB have crossed at that rate. */
static LinkView *carry(uint32_t from, uint32_t to, uint64_t rate)
{
    LinkView *link = (LinkView *)snapshot_link(hosts[to], hosts[from]->daemon);
    if (!link)
        link = APPEND(&arena, hosts[to], links) =
            message_new(&arena, &colld__peer__link_view__descriptor);
    link->daemon = hosts[from]->daemon;
    link->recent_span_ns = 10 * SECOND;
    link->recent_bytes = 40 * MB;
    link->recent_awaited_ns = link->recent_bytes * SECOND / rate;
    return link;
}

/* A job that is a minute old, with a ring in each direction. */
static void rings_new(uint32_t host_count, uint64_t rate)
{
    job_new(host_count);
    pass(60 * SECOND);
    steps(1, 60, 0, 0);
    for (uint32_t r = 0; r < size; r++) {
        carry(r, (r + 1) % size, rate);
        carry((r + 1) % size, r, rate);
    }
}

START_TEST(a_host_at_the_end_of_every_slow_link_is_named_and_its_rank_is_no_straggler)
{
    rings_new(_i, 1000 * MB);
    steps(5, 60, 1 << 1, 700 * MILLISECOND);
    carry(1, 0, 5 * MB);
    carry(1, 2, 5 * MB);
    expect_verdict(VERDICT(SLOW_LINK), "1");
    EXPECT_SAID("the network of node1 (node1:7470) is slow");
    EXPECT_SAID(
        "from node1 to node2 crosses at 4.8 MiB/s, and was awaited for 8.0 s of the last 10 s");
    carry(0, 1, 5 * MB);
    LinkView *back = carry(2, 1, 5 * MB);
    back->round_trip_ns = 48 * MILLISECOND;
    back->retransmits = 7;
    expect_verdict(VERDICT(SLOW_LINK), "1");
    EXPECT_SAID("10 s; round trip 48 ms, 7 retransmits");
}
END_TEST

START_TEST(one_slow_link_has_both_ends_named)
{
    rings_new(6, 1000 * MB);
    carry(2, 3, 5 * MB);
    expect_verdict(VERDICT(SLOW_LINK), "2-3");
    EXPECT_SAID("the link between node2 (node2:7470) and node3 (node3:7470) is slow");
    carry(5, 0, 5 * MB);
    expect_verdict(VERDICT(SLOW_LINK), "0,2-3,5");
    EXPECT_SAID("2 links are slow");
    for (uint32_t r = 0; r < size; r++)
        APPEND(&arena, subject, global_ranks) = 10 + r;
    expect_verdict(VERDICT(SLOW_LINK), "0,2-3,5");
    EXPECT_SAID("those hosts have global ranks 10,12-13,15");
}
END_TEST

START_TEST(two_hosts_are_compared_with_the_setting)
{
    rings_new(2, 5 * MB);
    expect_verdict(VERDICT(SLOW_LINK), "0-1");
    EXPECT_SAID("link_bandwidth is 2.8 GiB/s");
    rings_new(2, 16 * MB);
    expect_verdict(VERDICT(HEALTHY), "");
}
END_TEST

START_TEST(a_network_that_is_slow_everywhere_is_mentioned_and_no_host_is_blamed)
{
    rings_new(4, 12 * MB);
    carry(0, 1, 5 * MB);
    expect_verdict(VERDICT(HEALTHY), "");
    EXPECT_SAID("no link stands out: data from node0 to node1 crosses at 4.8 MiB/s");
}
END_TEST

START_TEST(a_slow_link_that_costs_little_or_that_the_group_does_not_use_is_healthy)
{
    rings_new(4, 1000 * MB);
    carry(0, 1, 20 * MB);
    expect_verdict(VERDICT(HEALTHY), "");
    carry(0, 1, 5 * MB)->daemon = 999;
    expect_verdict(VERDICT(HEALTHY), "");
    carry(0, 1, 5 * MB);
    expect_verdict(VERDICT(SLOW_LINK), "0-1");
    pass(11 * SECOND);
    expect_verdict(VERDICT(HEALTHY), "");
}
END_TEST

static void wait_in(uint32_t rank, uint64_t sequence, uint64_t age, bool under_way)
{
    CallView *call = message_new(&arena, &colld__peer__call_view__descriptor);
    call->kind = CALL_ALL_REDUCE;
    call->sequence = sequence;
    call->age_ns = age;
    call->under_way = under_way;
    rank_of(rank)->ordered_made = sequence + 1;
    rank_of(rank)->pending++;
    APPEND(&arena, rank_of(rank), calls) = call;
}

START_TEST(a_rank_still_receiving_over_a_slow_link_is_not_missing_but_an_absent_one_is)
{
    rings_new(4, 1000 * MB);
    carry(1, 2, 5 * MB);
    carry(3, 2, 5 * MB);
    for (uint32_t r = 0; r < size; r++)
        if (r != 2)
            wait_in(r, 61, 2 * SECOND, false);
    expect_verdict(VERDICT(MISSING), "2");
    wait_in(2, 60, 9 * SECOND, true);
    expect_verdict(VERDICT(SLOW_LINK), "2");
}
END_TEST

SUITE(slowness)
{
    tcase_add_loop_test(tests,
                        a_host_at_the_end_of_every_slow_link_is_named_and_its_rank_is_no_straggler,
                        3, HOSTS_MAX + 1);
    tcase_add_test(tests, one_slow_link_has_both_ends_named);
    tcase_add_test(tests, two_hosts_are_compared_with_the_setting);
    tcase_add_test(tests, a_network_that_is_slow_everywhere_is_mentioned_and_no_host_is_blamed);
    tcase_add_test(tests, a_slow_link_that_costs_little_or_that_the_group_does_not_use_is_healthy);
    tcase_add_test(tests,
                   a_rank_still_receiving_over_a_slow_link_is_not_missing_but_an_absent_one_is);
    tcase_add_loop_test(tests, one_late_call_in_every_step_makes_a_straggler, 0, 4);
    tcase_add_loop_test(tests, short_delays_make_a_straggler_once_they_have_added_up, 0, 2);
    tcase_add_test(tests, ranks_that_are_late_together_are_all_named);
    tcase_add_test(tests, a_straggler_that_has_recovered_is_healthy);
    tcase_add_loop_test(tests, a_checkpoint_is_mentioned_and_not_held_against_its_rank, 0, 2);
    tcase_add_test(tests, being_last_by_little_is_healthy);
    tcase_add_test(tests, ranks_that_are_late_by_turns_or_at_random_are_healthy);
}
