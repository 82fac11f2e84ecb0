/* Client messages: several clients write anything to the daemon's socket. */
#include "daemon/base/util.h"
#include "proto/queue.h"
#include "tests/fuzz/mock_rpc.h"
#include "tests/fuzz/rig.h"

enum { REQUEST, RAW, DISCONNECT, ANSWER };

static void begin(struct bytes setup)
{
    for (unsigned client = take_byte(&setup) % (RIG_CLIENTS + 1); client--;)
        rig_hello(client);
}

static void request(struct bytes argument)
{
    uint8_t client = take_byte(&argument);
    rig_write_framed(client, argument);
}

static void raw(struct bytes argument)
{
    uint8_t client = take_byte(&argument);
    rig_write(client, argument.data, argument.size);
}

/* For a coordinator on another host. */
static void answer(struct bytes argument)
{
    mock_rpc_answer(argument.size ? &argument : NULL);
    rig_settle();
}

static void seed_request(uint8_t client, uint64_t id, unsigned body_case, void *body)
{
    Colld__Client__Request message = COLLD__CLIENT__REQUEST__INIT;
    message.id = id;
    message.body_case = body_case;
    message.hello = body; /* the bodies share a union */
    seed_step(REQUEST);
    seed_byte(client);
    seed_message(&message);
}

static void seed_joins(uint64_t id, uint64_t parent, char *coordinator, uint32_t stride)
{
    for (uint8_t client = 0; client < 2; client++) {
        Colld__Client__Join join = COLLD__CLIENT__JOIN__INIT;
        join.name = "fuzz";
        join.rank = client * stride;
        join.size = 2;
        join.weight = 10;
        join.timeout_ms = 1000;
        join.coordinator = coordinator;
        join.parent = parent;
        seed_request(client, id, COLLD__CLIENT__REQUEST__BODY_JOIN, &join);
    }
}

static void write_seeds(void)
{
    Colld__Client__Hello hello = COLLD__CLIENT__HELLO__INIT;
    Colld__Client__Alloc alloc = COLLD__CLIENT__ALLOC__INIT;
    Colld__Client__Free release = COLLD__CLIENT__FREE__INIT;
    Colld__Client__Leave leave = COLLD__CLIENT__LEAVE__INIT;
    hello.protocol = CLIENT_PROTOCOL;
    alloc.bytes = 4096;
    release.region = REGION_FIRST_ID;
    leave.join = 1;

    seed_begin(0);
    seed_request(0, 1, COLLD__CLIENT__REQUEST__BODY_HELLO, &hello);
    seed_request(0, 2, COLLD__CLIENT__REQUEST__BODY_ALLOC, &alloc);
    seed_request(0, 3, COLLD__CLIENT__REQUEST__BODY_FREE, &release);
    seed_step(RAW);
    seed_add("\0GET / HTTP/1.1", 15);
    seed_end();
    for (unsigned variant = 0; variant < 4; variant++) {
        seed_begin(2);
        seed_joins(1, 0, variant & 1 ? "127.0.0.1:2" : "", variant < 2);
        seed_step(ANSWER);
        seed_joins(2, 1, "", 1);
        seed_request(0, 3, COLLD__CLIENT__REQUEST__BODY_LEAVE, &leave);
        seed_step(DISCONNECT);
        seed_end();
    }
}

static void (*const actions[])(struct bytes) = {
    [REQUEST] = request, [RAW] = raw, [DISCONNECT] = action_disconnect, [ANSWER] = answer};

const struct target target = {begin, actions, COUNT_OF(actions), rig_reset, write_seeds};
