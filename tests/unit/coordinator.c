/* A coordinator of groups too large to run, with the other daemons played by the test. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/forming/coordinator.h"
#include "daemon/forming/parent.h"
#include "tests/support/suite.h"

#define PER_HOST 64
#define CALLS_MAX 2048

static struct {
    struct forming forming;
    struct host self;
    struct tuning tuning;
    struct join member;  /* rank 0 of the parent, which is how the coordinator knows that */
    struct timer *timer; /* the last that was set */
    uint64_t timer_at;
    struct rpc_request calls[CALLS_MAX];
    uint64_t asked[CALLS_MAX]; /* the daemon of each presence call */
    uint32_t call_count, answers;
    colld_status status;
    struct text error;
} world;

static uint64_t now(struct forming *forming)
{
    (void)forming;
    return SECOND;
}

static void set_timer(struct forming *forming, struct timer *timer, uint64_t at)
{
    (void)forming;
    if (at != NEVER || timer == world.timer) {
        world.timer = at == NEVER ? NULL : timer;
        world.timer_at = at;
    }
}

static uint64_t draw(struct forming *forming)
{
    (void)forming;
    return (uint64_t)random() << 20;
}

static struct rpc_outgoing *call(struct forming *forming, const struct rpc_request *request)
{
    (void)forming;
    ck_assert_uint_lt(world.call_count, CALLS_MAX);
    if (strcmp(request->path, PEER_PRESENCE) == 0)
        world.asked[world.call_count] = ((const PeerPresenceRequest *)request->message)->daemon;
    world.calls[world.call_count] = *request;
    return (struct rpc_outgoing *)&world.calls[world.call_count++];
}

static void end_call(uint32_t index, struct rpc_result result)
{
    struct rpc_request request = world.calls[index];
    world.calls[index].done = NULL;
    if (request.done)
        request.done(request.user, &result);
}

static void ignore_call(struct rpc_outgoing *outgoing)
{
    (void)outgoing;
}

static void reply(struct rpc_incoming *incoming, const void *message)
{
    (void)incoming;
    const PeerJoinReply *answer = message;
    world.answers++;
    world.status = answer->status;
    text_set(&world.error, "%s", answer->error);
}

static void on_cancel(struct rpc_incoming *incoming, void (*cancelled)(void *), void *user)
{
    (void)incoming;
    (void)cancelled;
    (void)user;
}

static const struct rpc_route *no_route(const struct rpc_incoming *incoming)
{
    static const struct rpc_route route;
    (void)incoming;
    return &route;
}

static bool has_room(struct forming *forming, struct text *why)
{
    (void)forming;
    (void)why;
    return true;
}

static colld_status admit(struct forming *forming, const struct join_request *request,
                          struct charge **charge, struct text *why)
{
    (void)request;
    *charge = NULL;
    return has_room(forming, why) ? COLLD_OK : COLLD_ERR_LIMIT;
}

static void dismiss(struct charge *charge)
{
    (void)charge;
}

static const struct join_owner owner;

static void world_init(uint32_t size)
{
    static const struct forming_io io = {.now = now,
                                         .set_timer = set_timer,
                                         .random = draw,
                                         .call = call,
                                         .cancel = ignore_call,
                                         .reply = reply,
                                         .on_cancel = on_cancel,
                                         .caller_route = no_route,
                                         .has_room = has_room,
                                         .admit = admit,
                                         .dismiss = dismiss};
    memset(&world, 0, sizeof(world));
    world.self = (struct host){.id = 1, .workers = 1, .address = "127.0.0.1:1"};
    world.forming = (struct forming){&io, &world.self, &world.tuning, SECOND};
    forming_init(&world.forming);
    uint32_t *host_of = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < size; rank++)
        host_of[rank] = rank / PER_HOST;
    struct roster *parent = roster_new(host_of, size, size / PER_HOST);
    free(host_of);
    parent->id = 7;
    parent->tuning.protocol = PEER_PROTOCOL;
    for (uint32_t host = 0; host < parent->layout.hosts; host++)
        parent->hosts[host] =
            (struct host){.id = host + 1, .workers = 1, .name = "node", .address = "127.0.0.1:2"};
    world.member = (struct join){.owner = &owner, .roster = parent, .forming = &world.forming};
    list_push(&world.forming.joins, &world.member.node);
}

static void world_fini(void)
{
    for (uint32_t i = 0; i < world.call_count; i++)
        end_call(i, (struct rpc_result){RPC_CANCELLED, ""});
    ck_assert(list_empty(&world.forming.formations));
    roster_release(world.member.roster);
    forming_fini(&world.forming);
}

struct claimant {
    PeerClaim claim;
    PeerHost host;
    PeerParent parent;
};

/* The claim that this rank's own daemon would send. A split keeps every rank. */
static void send_claim(struct claimant *claimant, uint32_t rank, bool shrinks, const uint32_t *all)
{
    struct roster *parent = world.member.roster;
    claimant->host = peer_host_from(&parent->hosts[rank / PER_HOST]);
    claimant->parent = (PeerParent)COLLD__PEER__PARENT__INIT;
    claimant->parent.shrinks = shrinks;
    claimant->parent.ranks = (uint32_t *)all;
    claimant->parent.n_ranks = shrinks ? 0 : rank ? 64 : parent->layout.size;
    PeerClaim *claim = &claimant->claim;
    *claim = (PeerClaim)COLLD__PEER__CLAIM__INIT;
    claim->name = "job";
    claim->scope = parent->id;
    claim->rank = rank;
    claim->size = parent->layout.size;
    claim->weight = 1;
    claim->timeout_ms = -1;
    claim->host = &claimant->host;
    claim->parent = &claimant->parent;
    coordinator_on_claim(&world.forming, NULL, claim);
}

static uint32_t *every_rank(uint32_t size)
{
    uint32_t *ranks = xcalloc(size, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < size; rank++)
        ranks[rank] = rank;
    return ranks;
}

static double cpu_seconds_to_form(uint32_t size, bool shrinks)
{
    world_init(size);
    struct claimant *claimants = xcalloc(size, sizeof(*claimants));
    uint32_t *all = every_rank(size);
    clock_t start = clock();
    for (uint32_t rank = size; rank--;)
        send_claim(&claimants[rank], rank, shrinks, all);
    ck_assert_str_eq(world.calls[0].path, PEER_INSTALL);
    end_call(0, (struct rpc_result){.error = "",
                                    .reply = &(PeerInstallReply)COLLD__PEER__INSTALL_REPLY__INIT});
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    ck_assert_uint_eq(world.answers, size);
    ck_assert_int_eq(world.status, COLLD_OK);
    world_fini();
    free(claimants);
    free(all);
    return seconds;
}

/* With 64 times the ranks, linear work takes 64 times as long and quadratic work 4,096 times. */
START_TEST(the_work_of_a_split_or_a_shrink_is_linear)
{
    double small = cpu_seconds_to_form(GROUP_MAX_SIZE / 64, _i);
    ck_assert_double_lt(cpu_seconds_to_form(GROUP_MAX_SIZE, _i), 800 * small);
}
END_TEST

START_TEST(only_the_first_rank_of_a_split_lists_every_member)
{
    world_init(1024);
    uint32_t *all = every_rank(1024);
    struct text why;
    static const struct {
        uint32_t rank, protocol, listed;
    } cases[] = {{0, 2, 1024}, {5, 2, 64}, {5, 1, 1024}};
    world.member.request.rank = cases[_i].rank;
    world.member.roster->tuning.protocol = cases[_i].protocol;
    struct join join = {.forming = &world.forming,
                        .request = {.coordinator = "", .rank = cases[_i].rank, .size = 1024}};
    ck_assert_int_eq(parent_split(&world.member, all, 1024, &join.request, &why), COLLD_OK);
    ck_assert_uint_eq(parent_claim(&join)->n_ranks, cases[_i].listed);
    parent_free(join.request.parent);
    free(all);
    world_fini();
}
END_TEST

START_TEST(a_split_fails_for_a_member_that_only_the_first_rank_has_listed)
{
    world_init(256);
    uint32_t *all = every_rank(256);
    struct claimant claimants[2];
    for (uint32_t rank = 2; rank--;) {
        send_claim(&claimants[rank], rank, false, all);
        world.timer->fired(world.timer);
    }
    ck_assert_uint_eq(world.asked[world.call_count - 1], 4);
    end_call(world.call_count - 1, (struct rpc_result){RPC_UNAVAILABLE, "refused"});
    ck_assert_uint_eq(world.answers, 2);
    ck_assert_int_eq(world.status, COLLD_ERR_LOST);
    ck_assert_ptr_nonnull(strstr(world.error.chars, "rank 192 (on node) is cut off"));
    free(all);
    world_fini();
}
END_TEST

START_TEST(a_join_backs_off_from_a_coordinator_that_it_cannot_reach)
{
    world_init(PER_HOST);
    colld_status status;
    struct text why;
    struct join_request request = {
        .name = "job", .coordinator = "127.0.0.1:9", .size = 2, .weight = 1, .timeout_ms = -1};
    struct join *join = join_start(&world.forming, &request, &owner, NULL, &status, &why);
    uint64_t delays[8];
    for (uint32_t i = 0; i < 8; i++) {
        if (i)
            world.timer->fired(world.timer);
        end_call(i, (struct rpc_result){RPC_UNAVAILABLE, "no such name"});
        delays[i] = world.timer_at - SECOND;
    }
    ck_assert_uint_le(delays[0], 100 * MILLISECOND);
    ck_assert(delays[6] >= SECOND && delays[7] <= 2 * SECOND && delays[6] != delays[7]);
    join_close(join, DEPARTURE_LEFT);
    world_fini();
}
END_TEST

SUITE(coordinator)
{
    tcase_add_loop_test(tests, the_work_of_a_split_or_a_shrink_is_linear, 0, 2);
    tcase_add_loop_test(tests, only_the_first_rank_of_a_split_lists_every_member, 0, 3);
    tcase_add_test(tests, a_split_fails_for_a_member_that_only_the_first_rank_has_listed);
    tcase_add_test(tests, a_join_backs_off_from_a_coordinator_that_it_cannot_reach);
}
