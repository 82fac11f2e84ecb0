/* Finishes a strand: gives each temporary a register, then finds which steps must wait for which.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/algo/pieces.h"
#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"

/* A pool hands out this many registers before it reuses one, so that rounds can overlap. */
#define REGISTERS_PREFERRED 3
#define NONE UINT32_MAX

struct pool_use {
    uint32_t count;
    uint32_t registers[REGISTERS_MAX];
    uint32_t last_step[REGISTERS_MAX]; /* of the value that each holds now */
    bool wide[REGISTERS_MAX];
};

static bool may_overwrite_source(const struct builder *b, uint32_t at)
{
    const struct step *step = &b->steps[at];
    const struct operand *operands = &b->operands.items[step->first_operand];
    /* Only a copy names a part of a register, and its source comes first. */
    return step->kind == STEP_COMBINE &&
           !(operands[0].space == SPACE_REGISTER && operands[0].offset) &&
           !(operands[step->sources].space == SPACE_REGISTER && operands[step->sources].offset);
}

/* Which of a pool's registers can take the target of step `at`; `pool->count` for a new one. */
static uint32_t pick_register(const struct builder *b, const struct pool_use *pool, uint32_t at,
                              bool wide)
{
    uint32_t oldest = pool->count;
    for (uint32_t i = 0; i < pool->count; i++) {
        uint32_t last = pool->last_step[i];
        /* A pass may overwrite a source that dies in it, which keeps the data in cache. */
        if (last == at && pool->wide[i] == wide && may_overwrite_source(b, at))
            return i;
        if (last < at && b->step_rounds[last] < b->step_rounds[at] &&
            (oldest == pool->count || last < pool->last_step[oldest]))
            oldest = i;
    }
    return pool->count < REGISTERS_PREFERRED ? pool->count : oldest;
}

static void assign_registers(struct strand *strand, struct builder *b)
{
    struct pool_use *pools = xcalloc(PLACES_MAX + b->request->party_count, sizeof(*pools));
    strand->registers = xcalloc(b->temporary_count, sizeof(struct home));
    for (uint32_t at = 0; at < strand->step_count; at++) {
        const struct step *step = &strand->steps[at];
        for (uint32_t i = 0; i < step->sources + step->targets; i++) {
            struct operand *operand = &strand->operands[step->first_operand + i];
            if (operand->space != SPACE_REGISTER)
                continue;
            struct temporary *value = &b->temporaries[operand->index];
            if (!value->written) {
                value->written = true;
                struct pool_use *pool =
                    &pools[value->home.index + (value->home.window ? PLACES_MAX : 0)];
                uint32_t slot = pick_register(b, pool, at, operand->wide);
                assert(slot < REGISTERS_MAX);
                if (slot == pool->count) {
                    pool->registers[pool->count++] = strand->register_count;
                    strand->registers[strand->register_count++] = value->home;
                }
                pool->last_step[slot] = value->last_step;
                pool->wide[slot] = operand->wide;
                value->assigned = pool->registers[slot];
            }
            operand->index = value->assigned;
        }
    }
    free(pools);
}

/* Ranges in one strand are equal or disjoint, so a range's start identifies it. A register is
 * one location. Where packing breaks that rule, the data itself puts the steps in order. */
struct location {
    struct map_node node;
    uint64_t owner, offset;
    uint32_t writer;
    uint32_t last_read; /* an operand, which chains to the reads before it */
};

struct hazards {
    const struct builder *builder;
    struct map map;
    struct location *locations;
    uint32_t location_count;
    uint32_t *previous_read, *step_of; /* by operand */
    uint32_t *last_follower;           /* by step */
    struct edge {
        uint32_t from, to;
    } * edges;
    size_t edge_count, edge_capacity;
};

/* In place, where a party's smaller buffer lies in its larger one. */
static uint64_t alias_shift(const struct builder *b, struct operand operand)
{
    unsigned kind = b->shape->kind;
    if (!(operand.space == SPACE_IN ? kind_gathers(kind) : kind_scatters(kind)))
        return 0;
    return block_start(b, layout_rank(b->layout, b->host, operand.index));
}

static struct location *locate(struct hazards *hazards, struct operand operand)
{
    const struct builder *b = hazards->builder;
    if (operand.space <= SPACE_OUT && b->request->parties[operand.index].in_place) {
        operand.offset += alias_shift(b, operand);
        operand.space = SPACE_OUT;
    }
    if (operand.space == SPACE_REGISTER)
        operand.offset = 0;
    uint64_t owner = (uint64_t)operand.space << 32 | operand.index;
    uint64_t hash = hash_mix(owner, operand.offset);
    map_each_match (node, &hazards->map, hash) {
        struct location *location = container_of(node, struct location, node);
        if (location->owner == owner && location->offset == operand.offset)
            return location;
    }
    struct location *location = &hazards->locations[hazards->location_count++];
    *location = (struct location){
        .owner = owner, .offset = operand.offset, .writer = NONE, .last_read = NONE};
    map_insert(&hazards->map, &location->node, hash);
    return location;
}

static void add_edge(struct hazards *hazards, uint32_t from, uint32_t to)
{
    if (from == NONE || from == to || hazards->last_follower[from] == to)
        return;
    hazards->last_follower[from] = to;
    hazards->edges = xreserve(hazards->edges, &hazards->edge_capacity, hazards->edge_count + 1,
                              sizeof(struct edge));
    hazards->edges[hazards->edge_count++] = (struct edge){from, to};
}

static void trace_step(struct hazards *hazards, const struct strand *strand, uint32_t at)
{
    const struct step *step = &strand->steps[at];
    for (uint32_t i = 0; i < step->sources + step->targets; i++) {
        uint32_t index = step->first_operand + i;
        if (!step->count && strand->operands[index].space != SPACE_REGISTER)
            continue; /* an empty range starts where its neighbour does */
        struct location *location = locate(hazards, strand->operands[index]);
        add_edge(hazards, location->writer, at);
        if (i < step->sources) {
            hazards->previous_read[index] = location->last_read;
            hazards->step_of[index] = at;
            location->last_read = index;
            continue;
        }
        for (uint32_t read = location->last_read; read != NONE; read = hazards->previous_read[read])
            add_edge(hazards, hazards->step_of[read], at);
        location->writer = at;
        location->last_read = NONE;
    }
}

static void link_steps(struct strand *strand, const struct edge *edges, size_t count)
{
    strand->followers = xcalloc(count, sizeof(uint32_t));
    strand->leaders = xcalloc(count, sizeof(uint32_t));
    for (size_t i = 0; i < count; i++) { /* they come in the order of `to` */
        strand->steps[edges[i].from].followers++;
        if (!strand->steps[edges[i].to].waits++)
            strand->steps[edges[i].to].first_leader = (uint32_t)i;
        strand->leaders[i] = edges[i].from;
    }
    uint32_t total = 0;
    for (uint32_t at = 0; at < strand->step_count; at++) {
        strand->steps[at].first_follower = total;
        total += strand->steps[at].followers;
        strand->steps[at].followers = 0;
    }
    for (size_t i = 0; i < count; i++) {
        struct step *step = &strand->steps[edges[i].from];
        strand->followers[step->first_follower + step->followers++] = edges[i].to;
    }
}

static void find_dependencies(struct strand *strand, const struct builder *b)
{
    struct hazards hazards = {
        .builder = b,
        .locations = xcalloc(strand->operand_count, sizeof(struct location)),
        .previous_read = xcalloc(strand->operand_count, sizeof(uint32_t)),
        .step_of = xcalloc(strand->operand_count, sizeof(uint32_t)),
        .last_follower = xcalloc(strand->step_count, sizeof(uint32_t)),
    };
    for (uint32_t at = 0; at < strand->step_count; at++)
        trace_step(&hazards, strand, at);
    link_steps(strand, hazards.edges, hazards.edge_count);
    map_fini(&hazards.map);
    free(hazards.locations);
    free(hazards.previous_read);
    free(hazards.step_of);
    free(hazards.last_follower);
    free(hazards.edges);
}

void strand_init(struct strand *strand, struct builder *b)
{
    *strand = (struct strand){
        .step_count = (uint32_t)b->step_count,
        .operand_count = (uint32_t)b->operands.count,
        .steps = xmemdup(b->steps, b->step_count * sizeof(struct step)),
        .operands = xmemdup(b->operands.items, b->operands.count * sizeof(struct operand)),
    };
    assign_registers(strand, b);
    find_dependencies(strand, b);
    b->step_count = b->operands.count = b->temporary_count = 0;
    b->message_rounds = 0;
    memset(b->sends, 0, b->layout->hosts * sizeof(uint32_t));
    memset(b->receives, 0, b->layout->hosts * sizeof(uint32_t));
}

void strand_fini(struct strand *strand)
{
    free(strand->steps);
    free(strand->operands);
    free(strand->leaders);
    free(strand->followers);
    free(strand->registers);
}
