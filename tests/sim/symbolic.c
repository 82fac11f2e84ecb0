#include "tests/sim/symbolic.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"

/* Zero is poison. `sum` adds a random number for each input, so it tells which went in, and how
 * often. `order` also depends on how they were grouped. */
struct symbol {
    uint64_t sum, order;
    uint32_t inputs, finishes;
};

struct rank_state {
    struct buffers buffers;
    struct symbol *memory;
};

struct host_state {
    struct party *parties;
    bool peer_access;
    struct plan *plan;
    const struct plan *running; /* that, or its download or upload */
    const struct strand *strand;
    struct symbol *registers;
    struct symbol *batch; /* by byte; an element is at its first */
    uint64_t register_length, sent;
    uint32_t *waits;
};

/* A step that is ready. A send or receive then waits in `unmatched` for its other half. */
struct ready {
    struct map_node by_name;
    uint32_t host, step;
};

struct checker {
    const struct symbolic_case *test;
    uint64_t state;
    struct rank_state *ranks;
    struct host_state *hosts;
    struct ready *ready;
    size_t ready_count, ready_capacity;
    struct map unmatched;
    uint64_t unfinished;
    const char *wrong;
};

static struct symbol input_symbol(uint32_t rank, uint64_t index)
{
    uint64_t name = hash_mix(rank, index);
    return (struct symbol){name, name, 1, 0};
}

static struct symbol reduced(struct symbol left, struct symbol right)
{
    return (struct symbol){left.sum + right.sum, hash_mix(left.order, right.order),
                           left.inputs + right.inputs, left.finishes + right.finishes};
}

static void require(struct checker *c, bool condition, const char *wrong)
{
    if (!condition && !c->wrong)
        c->wrong = wrong;
}

static struct symbol *element(struct checker *c, uint32_t host, struct operand operand, uint64_t at)
{
    static struct symbol nowhere;
    const struct host_state *state = &c->hosts[host];
    if (operand.space == SPACE_REGISTER) {
        require(c, !operand.offset || operand.offset + at < state->plan->chunk,
                "a step reaches past a register");
        return c->wrong ? &nowhere
                        : state->registers + operand.index * state->register_length +
                              operand.offset + at;
    }
    if (operand.space == SPACE_BATCH) {
        uint64_t size = operand.wide ? 4 : type_size(c->test->model->shape.type);
        require(c, operand.offset + (at + 1) * size <= state->plan->batch_bytes,
                "a step reaches past its batch");
        return c->wrong ? &nowhere : state->batch + operand.offset + at * size;
    }
    const struct rank_state *rank = &c->ranks[layout_rank(c->test->layout, host, operand.index)];
    const struct buffers *buffers = &rank->buffers;
    bool in = operand.space == SPACE_IN;
    require(c, operand.offset + at < (in ? buffers->in_count : buffers->out_count),
            "a step reaches past a buffer");
    if (c->wrong)
        return &nowhere;
    return rank->memory + (in ? buffers->in_start : buffers->out_start) + operand.offset + at;
}

static bool is_staged(const struct host_state *host, struct operand operand)
{
    if (operand.space >= SPACE_REGISTER)
        return false;
    const struct party *party = &host->parties[operand.index];
    return operand.space == SPACE_IN ? party->in_staged : party->out_staged;
}

/* Without peer access, a GPU can still move data to a register of another. */
static bool is_within_reach(const struct host_state *host, const struct step *step,
                            struct operand operand)
{
    if (operand.place == step->place || operand.space == SPACE_BATCH)
        return true;
    return step->place != PLACE_HOST && operand.place != PLACE_HOST &&
           (host->peer_access || (step->kind == STEP_MOVE && operand.space == SPACE_REGISTER));
}

static void check_operands(struct checker *c, const struct host_state *host,
                           const struct step *step)
{
    const struct operand *operands = &host->strand->operands[step->first_operand];
    for (uint32_t i = 0; i < step->sources + step->targets; i++) {
        bool client_side = step->kind == (i ? STEP_PUT : STEP_FETCH);
        require(c, is_staged(host, operands[i]) == client_side, "the daemon touches staged memory");
        require(c, is_within_reach(host, step, operands[i]), "a step uses memory out of its reach");
        require(c, i < step->sources || operands[i].space != SPACE_IN, "a step writes an input");
    }
    require(c,
            step->reduces || step->sources + step->targets < 2 ||
                operands[0].wide == operands[1].wide,
            "a copy changes the width");
    require(c, (step->place != PLACE_HOST) == host->running->on_gpus,
            "a strand has steps of both the host and a GPU");
}

static void finish_step(struct checker *c, uint32_t host, const struct step *step)
{
    struct host_state *state = &c->hosts[host];
    c->unfinished--;
    for (uint32_t i = 0; i < step->followers; i++) {
        uint32_t follower = state->strand->followers[step->first_follower + i];
        if (--state->waits[follower])
            continue;
        c->ready = xreserve(c->ready, &c->ready_capacity, c->ready_count + 1, sizeof(*c->ready));
        c->ready[c->ready_count++] = (struct ready){.host = host, .step = follower};
    }
}

static void run_pass(struct checker *c, uint32_t host, const struct step *step)
{
    const struct operand *operands = &c->hosts[host].strand->operands[step->first_operand];
    for (uint64_t at = 0; at < step->count && !c->wrong; at++) {
        struct symbol value = *element(c, host, operands[0], at);
        for (uint32_t i = 1; i < step->sources; i++)
            value = reduced(value, *element(c, host, operands[i], at));
        value.finishes += step->finishes;
        for (uint32_t i = step->sources; i < step->sources + step->targets; i++) {
            require(c,
                    !shape_widens(&c->test->model->shape) || operands[i].wide || value.finishes ||
                        value.inputs <= 1,
                    "a partial result is rounded");
            *element(c, host, operands[i], at) = value;
        }
    }
    finish_step(c, host, step);
}

struct tile_run {
    struct tile_memory memory;
    struct checker *checker;
    uint32_t host;
};

static char *tile_buffer(const struct tile_memory *memory, uint32_t party, bool output)
{
    const struct tile_run *run = container_of(memory, struct tile_run, memory);
    const struct host_state *host = &run->checker->hosts[run->host];
    const struct rank_state *rank =
        &run->checker->ranks[layout_rank(run->checker->test->layout, run->host, party)];
    struct operand buffer = {.space = output ? SPACE_OUT : SPACE_IN, .index = party};
    if (host->parties[party].place != PLACE_HOST || is_staged(host, buffer))
        return NULL;
    return (char *)(rank->memory + (output ? rank->buffers.out_start : rank->buffers.in_start));
}

/* By the daemon's own code, to which a symbol is just a large element. */
static void run_tile(struct checker *c, uint32_t host, const struct step *step)
{
    const struct plan *plan = c->hosts[host].plan;
    const struct operand *operands = &c->hosts[host].strand->operands[step->first_operand];
    struct tile_run run = {{.element_size = sizeof(struct symbol), .buffer = tile_buffer}, c, host};
    if (step->sources)
        run.memory.source = (char *)element(c, host, operands[0], 0);
    if (step->targets)
        run.memory.target = (char *)element(c, host, operands[step->sources], 0);
    require(c, step->count <= plan->chunk, "a tile does not fit a register");
    (step->kind == STEP_PACK ? tile_pack : tile_unpack)(&plan->tiles[step->tile], &plan->blocks,
                                                        &run.memory);
    finish_step(c, host, step);
}

static void run_message(struct checker *c, struct ready send, struct ready receive)
{
    const struct strand *from = c->hosts[send.host].strand;
    const struct strand *to = c->hosts[receive.host].strand;
    const struct step *out = &from->steps[send.step];
    const struct step *in = &to->steps[receive.step];
    struct operand source = from->operands[out->first_operand];
    struct operand target = to->operands[in->first_operand];
    require(c, out->kind == STEP_SEND && out->count == in->count && source.wide == target.wide,
            "a send and its receive differ");
    for (uint64_t at = 0; at < in->count && !c->wrong; at++)
        *element(c, receive.host, target, at) = *element(c, send.host, source, at);
    c->hosts[send.host].sent += out->count;
    finish_step(c, send.host, out);
    finish_step(c, receive.host, in);
}

static void run_step(struct checker *c, struct ready ready)
{
    const struct step *step = &c->hosts[ready.host].strand->steps[ready.step];
    check_operands(c, &c->hosts[ready.host], step);
    if (step->kind != STEP_SEND && step->kind != STEP_RECV) {
        (step->kind >= STEP_PACK ? run_tile : run_pass)(c, ready.host, step);
        return;
    }
    bool sends = step->kind == STEP_SEND;
    uint64_t pair =
        sends ? (uint64_t)ready.host << 16 | step->peer : (uint64_t)step->peer << 16 | ready.host;
    uint64_t name = hash_mix(0, pair << 32 | step->ordinal);
    struct map_node *node = map_find(&c->unmatched, name);
    if (!node) {
        map_insert(&c->unmatched, &((struct ready *)xmemdup(&ready, sizeof(ready)))->by_name, name);
        return;
    }
    struct ready *other = container_of(node, struct ready, by_name);
    map_remove(&c->unmatched, node);
    run_message(c, sends ? ready : *other, sends ? *other : ready);
    free(other);
}

enum plan_stage { DOWNLOAD, STRANDS, UPLOAD };

static void start_strand(struct checker *c, uint32_t host, enum plan_stage stage, uint32_t channel)
{
    struct host_state *state = &c->hosts[host];
    static const struct strand nothing;
    state->running = stage == DOWNLOAD ? state->plan->download
                     : stage == UPLOAD ? state->plan->upload
                                       : state->plan;
    const struct strand *strand = state->strand =
        state->running ? &state->running->strands[channel] : &nothing;
    state->waits = xcalloc(strand->step_count, sizeof(uint32_t));
    c->unfinished += strand->step_count;
    uint64_t furthest = 0; /* that a step starts within a register */
    for (uint32_t i = 0; i < strand->operand_count; i++)
        if (strand->operands[i].space == SPACE_REGISTER)
            furthest = max_u64(furthest, strand->operands[i].offset);
    for (uint32_t i = 0; i < strand->step_count; i++) {
        state->register_length = max_u64(state->register_length, furthest + strand->steps[i].count);
        state->waits[i] = strand->steps[i].waits;
        c->ready = xreserve(c->ready, &c->ready_capacity, c->ready_count + 1, sizeof(*c->ready));
        if (!state->waits[i])
            c->ready[c->ready_count++] = (struct ready){.host = host, .step = i};
    }
    state->registers =
        xcalloc(strand->register_count * state->register_length, sizeof(struct symbol));
}

static void drop_unmatched(struct map_node *node)
{
    free(container_of(node, struct ready, by_name));
}

static void run_channel(struct checker *c, enum plan_stage stage, uint32_t channel)
{
    uint32_t hosts = c->test->layout->hosts;
    for (uint32_t host = 0; host < hosts; host++)
        start_strand(c, host, stage, channel);
    while (c->ready_count && !c->wrong) {
        size_t pick = draw(&c->state, c->ready_count);
        struct ready ready = c->ready[pick];
        c->ready[pick] = c->ready[--c->ready_count];
        run_step(c, ready);
    }
    require(c, !c->unfinished, "steps wait for each other, or a message has no other half");
    map_clear(&c->unmatched, drop_unmatched);
    for (uint32_t host = 0; host < hosts; host++) {
        free(c->hosts[host].waits);
        free(c->hosts[host].registers);
    }
}

static void plan_host(struct checker *c, uint32_t host)
{
    const struct symbolic_case *test = c->test;
    struct tuning tuning = {.chunk_bytes = test->chunk_bytes ? test->chunk_bytes : 1 << 20,
                            .protocol = test->protocol};
    uint32_t count = layout_count(test->layout, host);
    struct host_state *state = &c->hosts[host];
    const uint64_t **counts = xcalloc(count, sizeof(uint64_t *));
    state->parties = xcalloc(count, sizeof(struct party));
    for (uint32_t slot = 0; slot < count; slot++) {
        uint32_t rank = layout_rank(test->layout, host, slot);
        struct buffers buffers =
            model_place(test->model, rank, &c->state, test->places, &state->parties[slot]);
        c->ranks[rank] =
            (struct rank_state){buffers, xcalloc(buffers.total, sizeof(struct symbol))};
        for (uint64_t i = 0; i < buffers.in_count; i++)
            c->ranks[rank].memory[buffers.in_start + i] = input_symbol(rank, i);
        struct party *party = &state->parties[slot];
        if (test->gpus_only && party->place == PLACE_HOST)
            *party = (struct party){.place = 1, .in_place = party->in_place};
        counts[slot] = model_spec(test->model, rank).counts;
    }
    state->peer_access = draw(&c->state, 2);
    state->plan = plan_new(&(struct plan_request){
        .spec = model_spec(test->model, layout_rank(test->layout, host, 0)),
        .algorithm = test->algorithm,
        .channels = test->channels,
        .layout = test->layout,
        .tuning = &tuning,
        .host = host,
        .workers = 1,
        .gpu_chunk_bytes = test->gpu_chunk_bytes ? test->gpu_chunk_bytes : 8 << 20,
        .peer_access = state->peer_access,
        .party_count = count,
        .parties = state->parties,
        .party_counts = counts});
    state->batch = xcalloc(state->plan->batch_bytes, sizeof(struct symbol));
    if (test->tamper && host == 0)
        test->tamper(state->plan);
    free(counts);
}

static struct symbol expected_symbol(const struct model *model, struct source source)
{
    if (source.rank != FROM_ALL)
        return input_symbol(source.rank, source.index);
    struct symbol value = input_symbol(0, source.index);
    for (uint32_t rank = 1; rank < model->size; rank++)
        value = reduced(value, input_symbol(rank, source.index));
    value.finishes = 1;
    return value;
}

static void check_output(struct checker *c, uint32_t rank)
{
    const struct model *model = c->test->model;
    const struct rank_state *state = &c->ranks[rank];
    for (uint64_t i = 0; i < state->buffers.out_count; i++) {
        struct symbol got = state->memory[state->buffers.out_start + i];
        /* All ranks must get the same bits, so there rank 0 sets the standard. */
        bool follows = model->shape.kind == CALL_ALL_REDUCE && rank > 0;
        struct symbol wanted = follows ? c->ranks[0].memory[c->ranks[0].buffers.out_start + i]
                                       : expected_symbol(model, model_source(model, rank, i));
        require(c, got.sum == wanted.sum && got.inputs == wanted.inputs,
                "an output does not have each input exactly once");
        require(c, got.finishes == wanted.finishes, "a reduction is not finished exactly once");
        require(c, got.order == wanted.order || !(follows || model->reproducible),
                "an output was reduced in another order");
    }
}

const char *symbolic_check(const struct symbolic_case *test, uint64_t *busiest)
{
    const struct layout *layout = test->layout;
    struct checker c = {.test = test,
                        .state = test->seed,
                        .ranks = xcalloc(layout->size, sizeof(struct rank_state)),
                        .hosts = xcalloc(layout->hosts, sizeof(struct host_state))};
    for (uint32_t host = 0; host < layout->hosts; host++)
        plan_host(&c, host);
    run_channel(&c, DOWNLOAD, 0);
    for (uint32_t channel = 0; channel < test->channels; channel++)
        run_channel(&c, STRANDS, channel);
    run_channel(&c, UPLOAD, 0);
    for (uint32_t rank = 0; rank < layout->size; rank++)
        check_output(&c, rank);
    *busiest = 0;
    for (uint32_t host = 0; host < layout->hosts; host++) {
        *busiest = max_u64(*busiest, c.hosts[host].sent);
        plan_free(c.hosts[host].plan);
        free(c.hosts[host].parties);
        free(c.hosts[host].batch);
    }
    for (uint32_t rank = 0; rank < layout->size; rank++)
        free(c.ranks[rank].memory);
    free(c.ranks);
    free(c.hosts);
    free(c.ready);
    map_fini(&c.unmatched);
    return c.wrong;
}
