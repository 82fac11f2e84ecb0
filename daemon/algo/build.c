#include "daemon/algo/build.h"

#include <assert.h>
#include <stdlib.h>

#include "daemon/algo/batch.h"
#include "daemon/base/util.h"

/* With no more ranks than this, a host copies their blocks faster one by one. */
#define UNPACKED_RANKS_MAX 8
/* Up to here, two more copies of a block cost less than a message or a step of its own. */
#define PACKED_BLOCK_BYTES 4096
/* The limit grows with the pairs, so that a plan with a step for each is small beside its data. */
#define PACKED_BYTES_PER_PAIR 8

void operands_push(struct operands *list, struct operand operand)
{
    list->items = xreserve(list->items, &list->capacity, list->count + 1, sizeof(operand));
    list->items[list->count++] = operand;
}

void build_round(struct builder *b)
{
    b->round++;
}

struct operand build_in(const struct builder *b, uint32_t party, uint64_t offset)
{
    return (struct operand){SPACE_IN, b->request->parties[party].place, false, party, offset};
}

struct operand build_out(const struct builder *b, uint32_t party, uint64_t offset)
{
    return (struct operand){SPACE_OUT, b->request->parties[party].place, false, party, offset};
}

void build_source(struct builder *b, struct operand source)
{
    operands_push(&b->sources, source);
}

void build_target(struct builder *b, struct operand target)
{
    operands_push(&b->targets, target);
}

void build_all_sources(struct builder *b, uint64_t offset)
{
    const struct plan_request *request = b->request;
    for (uint32_t i = 0; i < b->place_count; i++) {
        uint8_t place = b->places[(i + b->rotation) % b->place_count];
        for (uint32_t party = 0; party < request->party_count; party++)
            if (request->parties[party].place == place)
                build_source(b, build_in(b, party, offset));
    }
    b->rotation++;
}

bool build_partial_is_wide(const struct builder *b, uint32_t ranks)
{
    return b->widens && ranks > 1;
}

struct span span_part(struct span whole, uint32_t index, uint32_t parts)
{
    /* Large parts start on cache lines; small ones are even to the element. */
    uint64_t unit = whole.count / parts >= 4096 ? 64 : 1;
    uint64_t units = div_up(whole.count, unit);
    uint64_t start = (units / parts * index + min_u64(index, units % parts)) * unit;
    uint64_t end = start + (units / parts + (index < units % parts)) * unit;
    return (struct span){whole.offset + start, min_u64(end, whole.count) - start};
}

struct span build_share(const struct builder *b, uint64_t count)
{
    return span_part((struct span){0, count}, b->channel, b->request->channels);
}

static bool is_staged(const struct builder *b, struct operand operand)
{
    if (operand.space == SPACE_IN)
        return b->request->parties[operand.index].in_staged;
    return operand.space == SPACE_OUT && b->request->parties[operand.index].out_staged;
}

static struct operand new_temporary(struct builder *b, struct home home, bool wide)
{
    b->temporaries = xreserve(b->temporaries, &b->temporary_capacity, b->temporary_count + 1,
                              sizeof(struct temporary));
    b->temporaries[b->temporary_count] = (struct temporary){.home = home};
    return (struct operand){SPACE_REGISTER, home.window ? PLACE_HOST : (uint8_t)home.index, wide,
                            (uint32_t)b->temporary_count++, 0};
}

static struct operand new_scratch(struct builder *b, uint8_t place, bool wide)
{
    return new_temporary(b, (struct home){false, place}, wide);
}

static struct operand new_window(struct builder *b, uint32_t party)
{
    return new_temporary(b, (struct home){true, party}, false);
}

void build_step(struct builder *b, struct step step, const struct operand *operands)
{
    size_t needed = b->step_count + 1;
    b->steps = xreserve(b->steps, &b->step_capacity, needed, sizeof(step));
    b->step_rounds = xreserve(b->step_rounds, &b->round_capacity, needed, sizeof(uint32_t));
    step.first_operand = (uint32_t)b->operands.count;
    /* A move is the job of the GPU that it leaves, or else of the one that it enters. */
    if (!step.place && step.sources && step.targets)
        step.place = operands[0].place ? operands[0].place : operands[step.sources].place;
    for (uint32_t i = 0; i < step.sources + step.targets; i++) {
        operands_push(&b->operands, operands[i]);
        if (operands[i].space == SPACE_REGISTER)
            b->temporaries[operands[i].index].last_step = (uint32_t)b->step_count;
    }
    b->step_rounds[b->step_count] = b->round;
    b->steps[b->step_count++] = step;
}

bool build_packs(const struct builder *b, bool between_hosts)
{
    return b->request->tuning->protocol >= 2 && !b->on_gpus &&
           (between_hosts || b->request->party_count > UNPACKED_RANKS_MAX);
}

uint64_t build_pack_limit(const struct builder *b, uint64_t pairs)
{
    uint64_t bytes = PACKED_BLOCK_BYTES + PACKED_BYTES_PER_PAIR * pairs;
    return min_u64(bytes / type_size(b->shape->type), b->capacity / 2);
}

struct operand build_register(struct builder *b)
{
    b->packed = true;
    return new_scratch(b, PLACE_HOST, false);
}

struct operand build_tile(struct builder *b, enum step_kind kind, struct tile tile, uint64_t count)
{
    struct step step = {.kind = kind,
                        .tile = (uint32_t)b->tile_count,
                        .count = count,
                        .sources = (uint32_t)b->sources.count,
                        .targets = kind != STEP_UNPACK};
    struct operand target = step.targets ? build_register(b) : (struct operand){0};
    b->packed = true;
    b->tiles = xreserve(b->tiles, &b->tile_capacity, b->tile_count + 1, sizeof(tile));
    b->tiles[b->tile_count++] = tile;
    operands_push(&b->sources, target);
    build_step(b, step, b->sources.items);
    b->sources.count = 0;
    return target;
}

static struct operand emit_copy(struct builder *b, enum step_kind kind, struct operand source,
                                struct operand target, uint64_t count)
{
    build_step(b, (struct step){.kind = kind, .count = count, .sources = 1, .targets = 1},
               (struct operand[]){source, target});
    return target;
}

void build_gpu_copy(struct builder *b, struct operand source, struct operand target, uint64_t count)
{
    struct step step = {.kind = source.place == target.place ? STEP_COMBINE : STEP_MOVE,
                        .stream = (uint8_t)target.index,
                        .count = count,
                        .sources = 1,
                        .targets = 1};
    build_step(b, step, (struct operand[]){source, target});
}

static struct operand fetched(struct builder *b, struct operand value, uint64_t count)
{
    if (!is_staged(b, value))
        return value;
    assert(value.space == SPACE_IN);
    return emit_copy(b, STEP_FETCH, value, new_window(b, value.index), count);
}

static struct operand moved(struct builder *b, struct operand value, uint8_t place, uint64_t count)
{
    value = fetched(b, value, count);
    if (value.place == place)
        return value;
    if (place == PLACE_HOST)
        return batch_download(b, &value, 1, count);
    return emit_copy(b, STEP_MOVE, value, new_scratch(b, place, value.wide), count);
}

struct operand build_on_host(struct builder *b, struct operand value, uint64_t count)
{
    return moved(b, value, PLACE_HOST, count);
}

/* Takes the pending targets that lie in `place`. */
static struct operands take_targets(struct builder *b, uint8_t place)
{
    struct operands taken = {0};
    size_t kept = 0;
    for (size_t i = 0; i < b->targets.count; i++) {
        if (b->targets.items[i].place == place)
            operands_push(&taken, b->targets.items[i]);
        else
            b->targets.items[kept++] = b->targets.items[i];
    }
    b->targets.count = kept;
    return taken;
}

/* One pass within a place, from `list` to `targets`. Frees both, and returns the result if `keep`.
 */
static struct operand emit_pass(struct builder *b, struct step step, struct operands list,
                                struct operands targets, bool keep)
{
    struct operand first = list.items[0];
    bool wide = b->widens && !step.finishes && (list.count > 1 || first.wide);
    step.kind = STEP_COMBINE;
    step.sources = (uint32_t)list.count;
    for (size_t i = 0; i < targets.count; i++) {
        struct operand target = targets.items[i];
        operands_push(&list, is_staged(b, target) ? new_window(b, target.index) : target);
    }
    if (keep && !targets.count)
        operands_push(&list, new_scratch(b, first.place, wide));
    step.targets = (uint32_t)list.count - step.sources;
    if (step.targets)
        build_step(b, step, list.items);
    for (size_t i = 0; i < targets.count; i++)
        if (is_staged(b, targets.items[i]))
            emit_copy(b, STEP_PUT, list.items[step.sources + i], targets.items[i], step.count);
    struct operand result = step.targets ? list.items[step.sources] : first;
    free(list.items);
    free(targets.items);
    return result;
}

static void copy_within_place(struct builder *b, struct operand value, uint64_t count)
{
    struct operands list = {0};
    operands_push(&list, value);
    emit_pass(b, (struct step){.count = count}, list, take_targets(b, value.place), false);
}

/* Copies `value` to the pending targets. Without peer access, it is handed from place to place
 * around the ring. */
static void spread(struct builder *b, struct operand value, uint64_t count)
{
    if (build_among_peers(b)) {
        for (size_t i = 0; i < b->targets.count; i++)
            build_gpu_copy(b, value, b->targets.items[i], count);
        b->targets.count = 0;
        return;
    }
    copy_within_place(b, value, count);
    uint32_t start = 0;
    while (start < b->place_count && b->places[start] != value.place)
        start++;
    for (uint32_t hop = 1; b->targets.count; hop++) {
        uint8_t place = hop <= b->place_count ? b->places[(start + hop) % b->place_count]
                                              : b->targets.items[0].place;
        bool wanted = false;
        for (size_t i = 0; i < b->targets.count; i++)
            wanted |= b->targets.items[i].place == place;
        if (wanted) {
            value = moved(b, value, place, count);
            copy_within_place(b, value, count);
        }
    }
}

/* In place, a rank's own block is already where it belongs. */
static void drop_own_block(struct builder *b, struct operand source)
{
    if (source.space != SPACE_IN || !b->request->parties[source.index].in_place)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < b->targets.count; i++)
        if (b->targets.items[i].space != SPACE_OUT || b->targets.items[i].index != source.index)
            b->targets.items[kept++] = b->targets.items[i];
    b->targets.count = kept;
}

static struct operand copy_source(struct builder *b, uint64_t count, unsigned flags)
{
    struct operand value = b->sources.items[0];
    b->sources.count = 0;
    drop_own_block(b, value);
    batch_copy_among_gpus(b, value, count);
    if (!b->targets.count && !(flags & BUILD_KEEP))
        return value;
    value = moved(b, value, b->batched ? PLACE_HOST : value.place, count);
    batch_replace_targets(b, count);
    spread(b, value, count);
    return value;
}

/* One kernel reads every source and writes every target, whichever GPUs they are on. */
static struct operand reduce_among_peers(struct builder *b, uint64_t count, unsigned flags)
{
    struct step step = {
        .count = count, .reduces = true, .finishes = flags & BUILD_FINISH, .place = b->reduces_on};
    struct operand result = emit_pass(b, step, b->sources, b->targets, false);
    b->sources = b->targets = (struct operands){0};
    return result;
}

/* Reduces each run of sources that share a place there, and carries the result to the next. */
static struct operand reduce_sources(struct builder *b, uint64_t count, unsigned flags)
{
    const struct operand *sources = b->sources.items;
    size_t total = b->sources.count;
    struct operand value = sources[0];
    size_t next = 1;
    do {
        uint8_t place = next < total ? sources[next].place : value.place;
        struct operands list = {0};
        operands_push(&list, moved(b, value, place, count));
        for (; next < total && sources[next].place == place; next++)
            operands_push(&list, fetched(b, sources[next], count));
        bool last = next == total;
        struct step step = {
            .count = count, .reduces = true, .finishes = last && (flags & BUILD_FINISH)};
        struct operands targets = last ? take_targets(b, place) : (struct operands){0};
        bool keep = !last || b->targets.count || (flags & BUILD_KEEP);
        value = emit_pass(b, step, list, targets, keep);
        if (!last && total > REGISTERS_MAX / 2 && b->request->spec.reproducible)
            build_round(b); /* in rank order a place may come up many times */
    } while (next < total);
    b->sources.count = 0;
    spread(b, value, count);
    return value;
}

struct operand build_combine(struct builder *b, uint64_t count, unsigned flags)
{
    assert(b->sources.count == 1 || (b->sources.count && (flags & BUILD_REDUCE)));
    if (flags & BUILD_REDUCE) {
        batch_replace_sources(b, count);
        batch_replace_targets(b, count);
    }
    if (!(flags & BUILD_REDUCE) ||
        (b->sources.count == 1 && !(flags & BUILD_FINISH) && !b->targets.count))
        return copy_source(b, count, flags);
    return (build_among_peers(b) ? reduce_among_peers : reduce_sources)(b, count, flags);
}

void build_copy(struct builder *b, struct operand source, struct operand target, uint64_t count)
{
    build_source(b, source);
    build_target(b, target);
    build_combine(b, count, 0);
}

static void emit_message(struct builder *b, struct step step, struct operand operand)
{
    if (b->last_message_round != b->round + 1)
        b->message_rounds++;
    b->last_message_round = b->round + 1;
    build_step(b, step, &operand);
}

void build_send(struct builder *b, uint32_t host, struct operand value, uint64_t count)
{
    struct step step = {
        .kind = STEP_SEND, .peer = host, .ordinal = b->sends[host]++, .count = count, .sources = 1};
    emit_message(b, step, build_on_host(b, value, count));
}

/* The pending target that data can land in, which saves a copy; or the number of targets. */
static size_t find_landing(const struct builder *b)
{
    size_t found = b->targets.count;
    for (size_t i = 0; i < b->targets.count; i++)
        if (found == b->targets.count || is_staged(b, b->targets.items[found]))
            found = i;
    return found;
}

struct operand build_recv(struct builder *b, uint32_t host, uint64_t count, bool wide,
                          unsigned flags)
{
    struct step step = {.kind = STEP_RECV,
                        .peer = host,
                        .ordinal = b->receives[host]++,
                        .count = count,
                        .targets = 1};
    batch_replace_targets(b, count);
    size_t landing = flags & BUILD_BUFFER ? b->targets.count : find_landing(b);
    struct operand value;
    if (landing == b->targets.count) {
        value = new_scratch(b, PLACE_HOST, wide);
        emit_message(b, step, value);
    } else {
        struct operand target = b->targets.items[landing];
        b->targets.items[landing] = b->targets.items[--b->targets.count];
        value = is_staged(b, target) ? new_window(b, target.index) : target;
        emit_message(b, step, value);
        if (is_staged(b, target))
            emit_copy(b, STEP_PUT, value, target, count);
    }
    spread(b, value, count);
    return value;
}

struct operand build_saved(struct builder *b, struct operand value, uint64_t count)
{
    if (is_staged(b, value) || (b->batched && value.place != PLACE_HOST))
        return build_on_host(b, value, count);
    return emit_copy(b, STEP_COMBINE, value, new_scratch(b, value.place, false), count);
}
