/* time = hops x latency + messages x overhead + bytes from the busiest host / bandwidth.
 *
 * The arithmetic is in integers, because hosts with different processors must reach one answer. */
#include "daemon/algo/cost.h"

#include "daemon/algo/overlay.h"
#include "daemon/base/util.h"

/* Past this many hosts, a link from every host to every other is opened only on request. */
#define DIRECT_MAX_HOSTS 16
/* Estimates stop growing here, far beyond where any choice changes, so that they cannot wrap. */
#define ESTIMATE_MAX_BYTES (UINT64_C(1) << 36)

struct work {
    uint64_t hops, messages, bytes;
};

/* The elements that an algorithm divides among channels. */
static uint64_t widest_block(const struct call_spec *spec)
{
    uint64_t widest = spec->shape.count;
    for (uint32_t rank = 0; spec->counts && rank < spec->size; rank++)
        widest = max_u64(widest, spec->counts[rank]);
    return widest;
}

static uint64_t buffer_bytes(const struct call_spec *spec)
{
    unsigned kind = spec->shape.kind;
    uint64_t count = min_u64(widest_block(spec), ESTIMATE_MAX_BYTES);
    if (kind != CALL_ALL_REDUCE && kind != CALL_REDUCE && kind != CALL_BROADCAST)
        count *= spec->size;
    return min_u64(count * type_size(spec->shape.type), ESTIMATE_MAX_BYTES);
}

static uint32_t choose_channels(const struct call_spec *spec, const struct layout *layout,
                                const struct tuning *tuning, enum algorithm algorithm)
{
    const struct shape *shape = &spec->shape;
    if (algorithm == ALGORITHM_DOUBLING || kind_is_p2p(shape->kind))
        return 1;
    if (shape->kind == CALL_ALL_TO_ALL_V) /* no host knows all the counts */
        return shape->channels ? shape->channels : 1;
    uint64_t count = widest_block(spec);
    uint64_t channels = shape->channels;
    if (!channels && layout->hosts > 1) {
        uint64_t bytes = count * type_size(shape->type);
        if (shape->kind == CALL_ALL_REDUCE && algorithm != ALGORITHM_TREE)
            bytes /= layout->hosts;
        channels = min_u64(tuning->channels, bytes / tuning->chunk_bytes);
    }
    return (uint32_t)max_u64(1, min_u64(channels, count));
}

/* How often a piece changes hosts when it visits the ranks in order. */
static uint64_t rank_order_hops(const struct layout *layout)
{
    uint64_t hops = 1;
    for (uint32_t rank = 1; rank < layout->size; rank++)
        hops += layout->host_of[rank] != layout->host_of[rank - 1];
    return hops;
}

/* One pass: reducing toward the owners, or spreading from them. */
static struct work pass_work(const struct call_spec *spec, const struct layout *layout,
                             const struct tuning *tuning, struct choice choice, bool in_rank_order)
{
    uint64_t hosts = layout->hosts;
    uint64_t bytes = buffer_bytes(spec);
    uint64_t chunk = min_u64(bytes, tuning->chunk_bytes);
    uint64_t ranks = in_rank_order ? div_up(spec->size, hosts) : 1;
    bool rooted = kind_has_root(spec->shape.kind) && !kind_is_exchange(spec->shape.kind);
    if (choice.algorithm == ALGORITHM_TREE) {
        uint64_t depth = 31 - (uint64_t)__builtin_clz(layout->hosts);
        uint64_t busiest = choice.channels > 1 && !rooted ? bytes : bytes * min_u64(2, hosts - 1);
        if (in_rank_order)
            busiest = bytes * ranks * (hosts - 1);
        return (struct work){depth, depth, busiest + (depth - 1) * chunk};
    }
    uint64_t share = bytes - bytes / hosts;
    if (choice.algorithm == ALGORITHM_DIRECT)
        return (struct work){1, (hosts - 1) * ranks,
                             (rooted ? bytes * (hosts - 1) : share) * ranks};
    if (in_rank_order) {
        uint64_t hops = rank_order_hops(layout);
        return (struct work){hops, hops + hosts, bytes * div_up(hops, hosts) + hops * chunk};
    }
    return (struct work){hosts - 1, hosts - 1, rooted ? bytes + (hosts - 2) * chunk : share};
}

static struct work total_work(const struct call_spec *spec, const struct layout *layout,
                              const struct tuning *tuning, struct choice choice)
{
    if (choice.algorithm == ALGORITHM_DOUBLING) {
        uint64_t depth = overlay_depth(layout->hosts);
        uint64_t bytes = spec_doubling_bytes(spec);
        /* Payloads are copied in and out of messages, which plans avoid: half as much again. */
        bytes =
            spec_doubling_reduces(spec) || kind_has_root(spec->shape.kind) ? bytes * depth : bytes;
        return (struct work){depth, depth, bytes + bytes / 2};
    }
    bool reduces = kind_reduces(spec->shape.kind);
    struct work work = pass_work(spec, layout, tuning, choice, reduces && spec->reproducible);
    if (spec->shape.kind == CALL_ALL_REDUCE) {
        struct work spread = pass_work(spec, layout, tuning, choice, false);
        work = (struct work){work.hops + spread.hops, work.messages + spread.messages,
                             work.bytes + spread.bytes};
    }
    return work;
}

struct choice cost_estimate(const struct call_spec *spec, const struct layout *layout,
                            const struct tuning *tuning, enum algorithm algorithm)
{
    struct choice choice = {algorithm, choose_channels(spec, layout, tuning, algorithm), 1, 0};
    if (layout->hosts == 1)
        return choice;
    struct work work = total_work(spec, layout, tuning, choice);
    uint64_t latency = tuning->latency_ns;
    /* A plan's first chunk waits one hop for its credit, and the call waits for the agreement. */
    uint64_t hops = work.hops;
    if (algorithm != ALGORITHM_DOUBLING)
        hops = max_u64(hops, overlay_depth(layout->hosts)) + 1;
    uint64_t bytes_per_us = max_u64(1, tuning->bytes_per_second / 1000000);
    uint64_t transfer = work.bytes * 1000 / bytes_per_us;
    if (algorithm == ALGORITHM_DIRECT)
        transfer += transfer / 8; /* many senders at once crowd a receiver's port */
    choice.steps = (uint32_t)work.hops;
    choice.nanoseconds = hops * latency + work.messages * latency / 4 + transfer;
    return choice;
}

static bool is_candidate(const struct call_spec *spec, const struct layout *layout,
                         enum algorithm algorithm)
{
    if (!spec_allows(spec, algorithm))
        return false;
    return algorithm != ALGORITHM_DIRECT || layout->hosts <= DIRECT_MAX_HOSTS ||
           !spec_allows(spec, ALGORITHM_RING);
}

struct choice cost_choose(const struct call_spec *spec, const struct layout *layout,
                          const struct tuning *tuning)
{
    /* The first of equals wins. */
    static const enum algorithm order[] = {ALGORITHM_DOUBLING, ALGORITHM_RING, ALGORITHM_DIRECT,
                                           ALGORITHM_TREE};
    if (spec->shape.algorithm == ALGORITHM_NCCL)
        return (struct choice){.algorithm = ALGORITHM_NCCL, .channels = 1, .steps = 1};
    if (spec->shape.algorithm != ALGORITHM_AUTO)
        return cost_estimate(spec, layout, tuning, spec->shape.algorithm);
    if (layout->hosts == 1 && spec_allows(spec, ALGORITHM_DIRECT))
        return cost_estimate(spec, layout, tuning, ALGORITHM_DIRECT);
    struct choice best = {.nanoseconds = UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        if (!is_candidate(spec, layout, order[i]))
            continue;
        struct choice choice = cost_estimate(spec, layout, tuning, order[i]);
        if (choice.nanoseconds < best.nanoseconds)
            best = choice;
    }
    return best;
}
