/* The verdict as a function of snapshots, in states that are hard to arrange with processes. */
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/listing.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/shape.h"
#include "proto/support/phrases.h"
#include "proto/version.h"
#include "tests/support/suite.h"

#define LONG_AGO (40 * SECOND)

static struct arena arena;
static Snapshot *snapshot;
static struct text said;

/* The first group is the subject. Rank r of any group is in process 100 + r. */
static RankView **group_new(char *name, uint32_t size)
{
    if (!snapshot) {
        snapshot = message_new(&arena, &colld__peer__snapshot__descriptor);
        snapshot->host = "node";
    }
    GroupView *group = message_new(&arena, &colld__peer__group_view__descriptor);
    group->id = snapshot->n_groups + 1;
    group->name = name;
    group->size = size;
    for (uint32_t r = 0; r < size; r++) {
        RankView *rank = message_new(&arena, &colld__peer__rank_view__descriptor);
        rank->rank = r;
        rank->pid = 100 + r;
        APPEND(&arena, group, ranks) = rank;
    }
    APPEND(&arena, snapshot, groups) = group;
    return group->ranks;
}

static CallView *calls(RankView *rank, enum call_kind kind, char *key, uint64_t age)
{
    CallView *call = message_new(&arena, &colld__peer__call_view__descriptor);
    call->kind = kind;
    call->age_ns = age;
    call->keyed = key != NULL;
    if (key)
        call->key = key;
    else if (!kind_is_p2p(kind))
        call->sequence = rank->ordered_made++;
    rank->pending++;
    return rank->last = APPEND(&arena, rank, calls) = call;
}

static void expect_verdict(Colld__V1__VerdictKind kind, const char *culprits)
{
    Snapshot subjects = *snapshot;
    struct contact contact = {.address = "", .snapshot = snapshot};
    struct findings findings = {.subjects = &subjects,
                                .contacts = (struct contact *[]){&contact},
                                .n_contacts = 1,
                                .patience = SECOND};
    subjects.n_groups = 1;
    subjects.n_joins = 0;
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

START_TEST(a_young_call_proves_nothing)
{
    RankView **ranks = group_new("train", 2);
    CallView *call = calls(ranks[0], CALL_BARRIER, NULL, SECOND - 1);
    expect_verdict(VERDICT(HEALTHY), "");
    call->age_ns = SECOND;
    expect_verdict(VERDICT(MISSING), "1");
    EXPECT_SAID("it has made no call in this group");
}
END_TEST

START_TEST(a_long_call_is_healthy_unless_a_rank_sits_on_its_data)
{
    RankView **ranks = group_new("train", 2);
    calls(ranks[0], CALL_ALL_REDUCE, NULL, LONG_AGO)->under_way = true;
    CallView *call = calls(ranks[1], CALL_ALL_REDUCE, NULL, LONG_AGO);
    expect_verdict(VERDICT(HEALTHY), "");
    EXPECT_SAID("all_reduce 1, has taken 40 s");
    ranks[0]->copying_ns = LONG_AGO;
    expect_verdict(VERDICT(MISSING), "0");
    EXPECT_SAID("midway through copying");
    ranks[0]->copying_ns = 0;
    call->held = true;
    expect_verdict(VERDICT(MISSING), "1");
    EXPECT_SAID("its GPU stream has not reached all_reduce 1");
}
END_TEST

START_TEST(the_culprit_may_be_in_another_group)
{
    RankView **train = group_new("train", 2);
    RankView **data = group_new("data", 3);
    calls(train[0], CALL_BARRIER, NULL, LONG_AGO);
    calls(data[1], CALL_RECV, NULL, LONG_AGO)->peer = 2;
    expect_verdict(VERDICT(MISSING), "1");
    EXPECT_SAID("rank 2 of group \"data\" is missing");
    EXPECT_SAID("in \"data\", rank 1 (pid 101 on node) has waited 40 s in recv from rank 2");
}
END_TEST

START_TEST(receives_posted_early_do_not_hide_a_missing_rank)
{
    RankView **ranks = group_new("train", 3);
    for (int r = 0; r < 2; r++) {
        calls(ranks[r], CALL_RECV, NULL, 2 * LONG_AGO)->peer = !r;
        calls(ranks[r], CALL_BARRIER, NULL, LONG_AGO);
    }
    expect_verdict(VERDICT(MISSING), "2");
}
END_TEST

START_TEST(a_stopped_rank_is_blamed_although_it_has_a_call)
{
    RankView **ranks = group_new("train", 2);
    calls(ranks[0], CALL_BARRIER, "a", LONG_AGO + 1);
    calls(ranks[1], CALL_BARRIER, "b", LONG_AGO);
    expect_verdict(VERDICT(NEVER_MEET), "1");
    ranks[1]->process = COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED;
    expect_verdict(VERDICT(MISSING), "1");
}
END_TEST

START_TEST(equal_keys_match_oldest_first_and_unseen_calls_accuse_nobody)
{
    RankView **ranks = group_new("train", 2);
    calls(ranks[0], CALL_ALL_REDUCE, "k", LONG_AGO)->shape = "count 1";
    calls(ranks[1], CALL_ALL_REDUCE, "k", LONG_AGO)->shape = "count 1";
    calls(ranks[0], CALL_ALL_REDUCE, "k", LONG_AGO)->shape = "count 2";
    expect_verdict(VERDICT(MISSING), "1");
    ranks[1]->pending++;
    expect_verdict(VERDICT(HEALTHY), "");
}
END_TEST

START_TEST(a_rank_that_waits_to_join_another_group_says_so)
{
    RankView **ranks = group_new("train", 2);
    JoinView *join = message_new(&arena, &colld__peer__join_view__descriptor);
    join->name = "eval";
    join->pid = ranks[1]->pid;
    APPEND(&arena, snapshot, joins) = join;
    calls(ranks[0], CALL_BARRIER, NULL, LONG_AGO);
    expect_verdict(VERDICT(MISSING), "1");
    EXPECT_SAID("it waits for group \"eval\" to form");
}
END_TEST

START_TEST(the_largest_group_gets_a_short_verdict)
{
    RankView **ranks = group_new("train", 65536);
    for (uint32_t r = 10; r < 65536; r++)
        calls(ranks[r], CALL_BARRIER, NULL, LONG_AGO);
    expect_verdict(VERDICT(MISSING), "0-9");
    EXPECT_SAID("ranks 10-65535 have waited 40 s in barrier 1 for ranks 0-9");
    ck_assert_ptr_null(strstr(said.chars, "rank 4 "));
}
END_TEST

/* That makes as many operations as ranks, and each lacks nearly all of them. */
START_TEST(a_key_of_its_own_on_every_rank_of_the_largest_group_gets_a_verdict)
{
    RankView **ranks = group_new("train", GROUP_MAX_SIZE);
    for (uint32_t r = 0; r < GROUP_MAX_SIZE - 1; r++)
        calls(ranks[r], CALL_BARRIER, id_string(&arena, r), LONG_AGO + r);
    expect_verdict(VERDICT(MISSING), "65535");
    EXPECT_SAID("rank 65534 (pid 65634 on node) has waited 40 s");
}
END_TEST

/* One user's joins on a list of hosts. Comparing each with each would hold the control thread for
 * minutes. The odd ones' groups are known to their coordinator, which goes by two addresses. */
START_TEST(very_many_forming_groups_are_each_listed_and_judged_once)
{
    static char *const addresses[] = {"node", "10.0.0.1"};
    const size_t groups = 100000;
    Snapshot *subjects = message_new(&arena, &colld__peer__snapshot__descriptor);
    Snapshot *coordinator = message_new(&arena, &colld__peer__snapshot__descriptor);
    for (size_t i = 0; i < 2 * groups; i++) {
        JoinView *join = message_new(&arena, &colld__peer__join_view__descriptor);
        join->name = id_string(&arena, i % groups);
        join->rank = (uint32_t)(i / groups);
        join->size = 3;
        join->coordinator = addresses[join->rank];
        APPEND(&arena, subjects, joins) = join;
        if (i >= groups || i % 2 == 0)
            continue;
        FormationView *formation = message_new(&arena, &colld__peer__formation_view__descriptor);
        formation->name = join->name;
        formation->size = 3;
        APPEND(&arena, formation, missing) = 2;
        APPEND(&arena, coordinator, formations) = formation;
    }
    struct contact contacts[] = {{.address = addresses[0], .snapshot = coordinator},
                                 {.address = addresses[1], .snapshot = coordinator}};
    struct findings findings = {.subjects = subjects,
                                .contacts = (struct contact *[]){&contacts[0], &contacts[1]},
                                .n_contacts = 2};
    findings_index(&arena, &findings);
    const Colld__V1__GroupsReply *listing = list_groups(&arena, subjects, false);
    const Colld__V1__WhyReply *why = judge(&arena, &findings);
    ck_assert_uint_eq(listing->n_groups, groups);
    ck_assert_uint_eq(why->n_verdicts, groups);
    size_t wrong = 0;
    for (size_t i = 0; i < groups; i++)
        wrong += listing->groups[i]->n_local_ranks != 2 || why->verdicts[i]->n_culprits != i % 2;
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

SUITE(verdict)
{
    tcase_add_test(tests, very_many_forming_groups_are_each_listed_and_judged_once);
    tcase_add_test(tests, a_young_call_proves_nothing);
    tcase_add_test(tests, a_long_call_is_healthy_unless_a_rank_sits_on_its_data);
    tcase_add_test(tests, the_culprit_may_be_in_another_group);
    tcase_add_test(tests, receives_posted_early_do_not_hide_a_missing_rank);
    tcase_add_test(tests, a_stopped_rank_is_blamed_although_it_has_a_call);
    tcase_add_test(tests, equal_keys_match_oldest_first_and_unseen_calls_accuse_nobody);
    tcase_add_test(tests, a_rank_that_waits_to_join_another_group_says_so);
    tcase_add_test(tests, the_largest_group_gets_a_short_verdict);
    tcase_add_test(tests, a_key_of_its_own_on_every_rank_of_the_largest_group_gets_a_verdict);
}
