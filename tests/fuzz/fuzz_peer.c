/* Peer messages: other daemons send anything, by gRPC and on a link, while a rank here makes calls.
 * The group has one rank on each host, and this host's place among them varies. */
#include <string.h>

#include "daemon/algo/cost.h"
#include "daemon/core/group.h"
#include "daemon/diagnosis/reports.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/forming/peer_api.h"
#include "daemon/inspect/inquiry.h"
#include "tests/fuzz/mock_rpc.h"
#include "tests/fuzz/rig.h"

enum {
    MESSAGE,
    CALL,
    ANSWER,
    GIVE_UP,
    SUBMIT,
    SERVE,
    TRANSFERS,
    LOSE_LINK,
    DISCONNECT,
    WAIT,
    INQUIRE
};

/* The first step's byte. */
#define SETUP_SIZE(choice) (2 + (choice) % 4)
#define SETUP_RANK(choice) ((choice) / 4 % SETUP_SIZE(choice))
#define SETUP_UNFORMED 128

static struct host host_of(uint32_t rank)
{
    return (struct host){.id = RIG_DAEMON_ID + 1 + rank,
                         .workers = 1,
                         .address = "127.0.0.1:2",
                         .data_address = "127.0.0.1:3"};
}

static struct bytes pack_claim(uint32_t rank, uint32_t size, uint8_t packed[256])
{
    struct host host = host_of(rank);
    PeerHost peer = peer_host_from(&host);
    PeerClaim claim = COLLD__PEER__CLAIM__INIT;
    claim.name = "fuzz";
    claim.uid = geteuid();
    claim.rank = rank;
    claim.size = size;
    claim.weight = 10;
    claim.timeout_ms = -1;
    claim.host = &peer;
    return (struct bytes){packed, colld__peer__claim__pack(&claim, packed)};
}

static struct engine *engine(void)
{
    return &rig_context()->workers->engine;
}

static const struct roster *roster(void)
{
    struct list *groups = &engine()->groups;
    return list_empty(groups) ? NULL : list_first(groups, struct group, node)->roster;
}

/* Stands for the daemon that the coordinator hands the roster to, which passes it on to this one.
 */
static void install_here(void)
{
    PeerInstallRequest *request = mock_rpc_pending_request();
    uint8_t packed[2048];
    while (request->roster->hosts[request->first]->id != RIG_DAEMON_ID)
        request->first++;
    request->end = request->first + 1;
    mock_rpc_serve(mock_rpc_method(PEER_INSTALL),
                   (struct bytes){packed, colld__peer__install_request__pack(request, packed)});
    rig_settle();
}

static void begin(struct bytes setup)
{
    uint8_t choice = take_byte(&setup);
    uint32_t size = SETUP_SIZE(choice);
    uint32_t own = SETUP_RANK(choice);
    uint8_t packed[256];
    rig_context()->forming.tickets = 0; /* so that an input can name the join */
    rig_hello(0);
    rig_alloc(0, 1 << 20);
    rig_join(0, own, size, 0);
    if (choice & SETUP_UNFORMED)
        return;
    for (uint32_t rank = 0; rank < size; rank++)
        if (rank != own)
            mock_rpc_serve(mock_rpc_method(PEER_JOIN), pack_claim(rank, size, packed));
    rig_settle();
    if (own)
        install_here();
    while (mock_rpc_answer(&(struct bytes){packed, 0}))
        rig_settle();
    REQUIRE(roster());
}

/* Ids are random, so the message is given the group's. */
static void message(struct bytes argument)
{
    const struct roster *members = roster();
    char *copy = xmemdup(argument.data, argument.size);
    struct message_header header;
    size_t bytes = argument.size;
    take(&argument, &header, sizeof(header));
    if (members && !header.group && bytes >= sizeof(header))
        memcpy(copy, &members->id, sizeof(members->id));
    uint64_t sender = members ? members->hosts[header.from % members->layout.hosts].id : 0;
    /* A daemon has no link to itself, so a message that claims to be its own came from a stranger.
     */
    engine_deliver(engine(), sender == RIG_DAEMON_ID ? 0 : sender, copy, bytes);
    free(copy);
    rig_settle();
}

static void call(struct bytes argument)
{
    uint8_t method = take_byte(&argument);
    mock_rpc_serve(method, argument);
    rig_settle();
}

static void answer(struct bytes argument)
{
    mock_rpc_answer(take_byte(&argument) ? NULL : &argument);
    rig_settle();
}

static void give_up(struct bytes argument)
{
    (void)argument;
    mock_rpc_give_up();
    rig_settle();
}

static void transfers(struct bytes argument)
{
    uint8_t count = take_byte(&argument);
    const char *error = take_byte(&argument) ? "it was reset" : NULL;
    while (count-- && rig_finish_transfer(error))
        rig_settle();
}

static void lose_link(struct bytes argument)
{
    uint64_t daemon = host_of(take_byte(&argument)).id;
    engine_link_lost(engine(), daemon, 0, "it was reset", take_byte(&argument));
    rig_settle();
}

static void explain(void *user, struct arena *arena, const struct findings *findings)
{
    (void)user;
    REQUIRE(message_copy(arena, judge(arena, findings)));
    REQUIRE(message_copy(arena, report_ops(arena, findings)));
    REQUIRE(message_copy(arena, report_peers(arena, findings)));
    REQUIRE(message_copy(arena, report_trace(arena, findings)));
}

/* The argument is the first other daemon's snapshot. */
static void inquire(struct bytes argument)
{
    Snapshot *snapshot = colld__peer__snapshot__unpack(NULL, argument.size, argument.data);
    if (!snapshot)
        return;
    for (size_t i = 0; i < snapshot->n_groups && roster(); i++)
        if (!snapshot->groups[i]->id)
            snapshot->groups[i]->id = roster()->id;
    inquiry_start(rig_context(),
                  &(struct inquiry_request){
                      .group = "", .records = VERDICT_RECORDS, .follows = true, .done = explain});
    rig_settle();
    uint8_t *packed = xmalloc(colld__peer__snapshot__get_packed_size(snapshot) + 1);
    mock_rpc_answer(&(struct bytes){packed, colld__peer__snapshot__pack(snapshot, packed)});
    rig_settle();
    free(packed);
    colld__peer__snapshot__free_unpacked(snapshot, NULL);
}

static void seed_link_message(uint32_t kind, uint32_t from, const void *body, size_t bytes)
{
    seed_step(MESSAGE);
    seed_add(&(struct message_header){0, kind, from}, sizeof(struct message_header));
    seed_add(body, bytes);
}

static struct choice choice_for(struct call_spec spec)
{
    struct layout layout;
    REQUIRE(layout_init(&layout, (const uint32_t[]){0, 1}, 2, 2));
    struct choice choice = cost_choose(&spec, &layout, &rig_context()->config->tuning);
    layout_fini(&layout);
    return choice;
}

static void seed_agreement(unsigned kind, struct shape shape, uint32_t from, unsigned variant)
{
    static const char payload[64];
    uint64_t count = variant & VARIANT_LARGE ? 70000 : 4;
    uint32_t keyed = (variant & VARIANT_KEYED) != 0;
    const uint64_t counts[] = {count, count, count, count};
    struct choice choice = choice_for(
        (struct call_spec){shape, kind_count_arrays(kind) ? counts : NULL, 2, .keyed = keyed});
    struct message_agree agree = {.name = {0, keyed, keyed * (uint32_t)strlen(ENTRY_KEY)},
                                  .shape = shape,
                                  .ticket = 1,
                                  .algorithm = (uint8_t)choice.algorithm,
                                  .channels = (uint8_t)choice.channels,
                                  .payload_bytes =
                                      kind == CALL_BARRIER || (variant & VARIANT_LARGE) ? 0 : 16};
    seed_link_message(MESSAGE_AGREE, from, &agree, sizeof(agree));
    seed_add(ENTRY_KEY, agree.name.key_bytes);
    for (int i = 0; i < 2 && kind_count_arrays(kind) == 1; i++)
        seed_add(&count, sizeof(count));
    seed_add(payload, agree.payload_bytes);
    seed_link_message(MESSAGE_ANNOUNCE, from, &agree.ticket, sizeof(agree.ticket));
}

static void seed_call(unsigned kind, unsigned variant, uint32_t own)
{
    seed_begin((uint8_t)(4 * own));
    seed_step(SUBMIT);
    seed_byte(0);
    struct shape shape = seed_entry(kind, own, 2, variant);
    seed_step(SERVE);
    if (kind == CALL_SEND) {
        seed_link_message(MESSAGE_ACCEPT, !own, &(uint64_t){1}, sizeof(uint64_t));
    } else if (kind == CALL_RECV) {
        struct message_offer offer = {.shape = shape, .transfer = 1, .sender = !own};
        offer.shape.kind = CALL_SEND;
        offer.shape.root = (int32_t)own;
        seed_link_message(MESSAGE_OFFER, !own, &offer, sizeof(offer));
        seed_add("payload", variant & VARIANT_LARGE ? 0 : 8);
    } else {
        seed_agreement(kind, shape, !own, variant);
    }
    seed_step(TRANSFERS);
    seed_byte(200);
    seed_end();
}

static void seed_failure(uint32_t kind, const void *body, size_t bytes)
{
    seed_begin(1);
    seed_step(SUBMIT);
    seed_byte(0);
    seed_entry(CALL_ALL_TO_ALL_V, 0, 3, 0);
    seed_step(WAIT);
    seed_byte(11);
    seed_link_message(kind, 1, body, bytes);
    seed_add("12345678", 8);
    seed_step(LOSE_LINK);
    seed_byte(2);
    seed_end();
}

static void seed_rpc(const char *path)
{
    seed_step(CALL);
    seed_byte((uint8_t)mock_rpc_method(path));
}

/* Begins an input in which the rank gets an attachment in a group that its coordinator has not
 * formed. */
static void seed_install(void)
{
    struct host other = host_of(1);
    PeerHost hosts[] = {peer_host_from(rig_context()->self), peer_host_from(&other)};
    PeerTuning tuning = peer_tuning_from(&rig_context()->config->tuning);
    PeerRoster members = COLLD__PEER__ROSTER__INIT;
    PeerInstallRequest install = COLLD__PEER__INSTALL_REQUEST__INIT;
    members.id = 7;
    members.uid = geteuid();
    members.weight = 10;
    members.tuning = &tuning;
    members.n_hosts = members.n_host_of = members.n_pids = members.n_tickets = install.end = 2;
    members.hosts = (PeerHost *[]){&hosts[0], &hosts[1]};
    members.host_of = members.pids = (uint32_t[]){0, 1};
    members.tickets = (uint64_t[]){1, 1};
    install.roster = &members;

    seed_begin(SETUP_UNFORMED);
    seed_rpc(PEER_INSTALL);
    seed_message(&install);
}

static void seed_forming(uint32_t claimed)
{
    uint8_t packed[256];
    seed_install();
    seed_step(ANSWER);
    seed_rpc(PEER_JOIN);
    seed_add(packed, pack_claim(claimed, 2, packed).size);
    seed_step(ANSWER);
    seed_rpc(PEER_VERIFY);
    seed_step(GIVE_UP);
    seed_end();
}

static void seed_inquiry(unsigned kind, uint64_t group_id)
{
    struct arena arena = {0};
    Snapshot *snapshot = message_new(&arena, &colld__peer__snapshot__descriptor);
    snapshot->daemon = host_of(1).id;
    for (uint32_t i = 0; i < 2; i++) {
        GroupView *group = message_new(&arena, &colld__peer__group_view__descriptor);
        RankView *rank = message_new(&arena, &colld__peer__rank_view__descriptor);
        CallView *pending = message_new(&arena, &colld__peer__call_view__descriptor);
        pending->kind = kind;
        pending->tag = i;
        pending->peer = (int32_t)(2 - i);
        pending->age_ns = 2 * SECOND;
        rank->rank = 1 + i;
        rank->pid = rank->pending = 1;
        rank->ordered_made = !kind_is_p2p(kind);
        rank->last = APPEND(&arena, rank, calls) = pending;
        APPEND(&arena, rank, records) = pending;
        group->id = i * group_id;
        APPEND(&arena, group, ranks) = rank;
        APPEND(&arena, snapshot, groups) = group;
    }
    seed_begin(0);
    seed_step(INQUIRE);
    seed_message(snapshot);
    seed_end();
    arena_fini(&arena);
}

static void write_seeds(void)
{
    for (unsigned kind = CALL_BARRIER; kind < CALL_KIND_END; kind++)
        for (unsigned variant = 0; variant < 2 * ENTRY_VARIANTS; variant++)
            seed_call(kind, variant / 2, variant % 2);
    seed_failure(MESSAGE_ADOPT, &(struct message_adopt){0}, sizeof(struct message_adopt));
    seed_failure(MESSAGE_ENDED, "", 0);
    seed_failure(MESSAGE_COUNTS, &(struct message_counts){.rank = 1},
                 sizeof(struct message_counts));
    seed_failure(MESSAGE_FAULT, &(struct message_fault){.status = COLLD_ERR_LOST},
                 sizeof(struct message_fault));
    seed_failure(MESSAGE_DEPART, &(struct message_depart){.rank = 1, .how = DEPARTURE_DIED},
                 sizeof(struct message_depart));
    seed_failure(MESSAGE_PROBE, &(struct message_probe){.origin = 1, .peer = PROBE_UNCALLED},
                 sizeof(struct message_probe));
    seed_failure(MESSAGE_MISSING, &(struct message_missing){1, 1}, sizeof(struct message_missing));
    seed_install();
    seed_end(); /* its client goes, and no answer ever comes */
    seed_forming(0);
    seed_forming(1);
    seed_inquiry(CALL_BARRIER, 0);
    seed_inquiry(CALL_SEND, 0);
    seed_inquiry(CALL_RECV, 5);
}

static void (*const actions[])(struct bytes) = {[MESSAGE] = message,
                                                [CALL] = call,
                                                [ANSWER] = answer,
                                                [GIVE_UP] = give_up,
                                                [SUBMIT] = action_submit,
                                                [SERVE] = action_serve,
                                                [TRANSFERS] = transfers,
                                                [LOSE_LINK] = lose_link,
                                                [DISCONNECT] = action_disconnect,
                                                [WAIT] = action_wait,
                                                [INQUIRE] = inquire};

const struct target target = {begin, actions, COUNT_OF(actions), rig_reset, write_seeds};
