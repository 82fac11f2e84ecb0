#include "tests/sim/model.h"

#include <check.h>
#include <stdlib.h>

#include "daemon/base/util.h"

uint64_t draw(uint64_t *state, uint64_t below)
{
    return hash_mix(++*state, 0) % below;
}

static uint64_t draw_count(uint64_t *state, uint64_t most)
{
    return draw(state, 3) ? draw(state, most + 1) : draw(state, min_u64(most, 2) + 1);
}

struct model model_draw(uint64_t *state, enum call_kind kind, uint32_t size, uint64_t most)
{
    struct model model = {.shape = {.kind = kind}, .size = size};
    if (kind == CALL_BARRIER)
        return model;
    model.shape.type = COLLD_U32;
    model.shape.op = kind_reduces(kind) ? COLLD_SUM : 0;
    model.shape.root = kind_has_root(kind) ? (int32_t)draw(state, size) : 0;
    if (kind == CALL_ALL_TO_ALL_V) {
        bool symmetric = draw(state, 2); /* which lets it run in place */
        size_t row = 2 * (size_t)size;
        model.counts = xcalloc(row * size, sizeof(uint64_t));
        for (size_t from = 0; from < size; from++)
            for (size_t to = 0; to < size; to++)
                model.counts[from * row + to] = model.counts[to * row + size + from] =
                    symmetric && to < from ? model.counts[to * row + from]
                                           : draw_count(state, most);
    } else if (kind_count_arrays(kind)) {
        model.counts = xcalloc(size, sizeof(uint64_t));
        for (uint32_t rank = 0; rank < size; rank++)
            model.counts[rank] = draw_count(state, most);
    } else {
        model.shape.count = draw_count(state, most);
    }
    return model;
}

void model_fini(struct model *model)
{
    free(model->counts);
}

struct call_spec model_spec(const struct model *model, uint32_t rank)
{
    const uint64_t *counts = model->counts;
    if (model->shape.kind == CALL_ALL_TO_ALL_V)
        counts += 2 * (size_t)model->size * rank;
    return (struct call_spec){model->shape, counts, model->size, model->reproducible};
}

static uint64_t start_of(const struct model *model, const uint64_t *counts, uint32_t block)
{
    uint64_t start = block * model->shape.count;
    for (uint32_t i = 0; counts && i < block; i++)
        start += counts[i];
    return start;
}

static struct source locate(const struct model *model, const uint64_t *counts, uint64_t index)
{
    if (!counts)
        return (struct source){(uint32_t)(index / model->shape.count), index % model->shape.count};
    uint32_t block = 0;
    for (; index >= counts[block]; block++)
        index -= counts[block];
    return (struct source){block, index};
}

struct source model_source(const struct model *model, uint32_t rank, uint64_t index)
{
    const uint64_t *counts = model_spec(model, rank).counts;
    uint32_t root = (uint32_t)model->shape.root;
    switch (model->shape.kind) {
    case CALL_ALL_REDUCE:
    case CALL_REDUCE:
        return (struct source){FROM_ALL, index};
    case CALL_REDUCE_SCATTER:
    case CALL_REDUCE_SCATTER_V:
        return (struct source){FROM_ALL, start_of(model, counts, rank) + index};
    case CALL_BROADCAST:
        return (struct source){root, index};
    case CALL_SCATTER:
        return (struct source){root, start_of(model, NULL, rank) + index};
    case CALL_ALL_TO_ALL:
    case CALL_ALL_TO_ALL_V: {
        struct source source = locate(model, counts ? counts + model->size : NULL, index);
        source.index += start_of(model, model_spec(model, source.rank).counts, rank);
        return source;
    }
    default:
        return locate(model, counts, index);
    }
}

struct buffers model_place(const struct model *model, uint32_t rank, uint64_t *state,
                           uint8_t places, struct party *party)
{
    struct call_spec spec = model_spec(model, rank);
    struct extents extents;
    struct text why;
    if (spec_check(&spec, rank, &extents, &why))
        ck_abort_msg("%s", why.chars);
    *party = (struct party){.place = (uint8_t)draw(state, places)};
    if (draw(state, 2) && spec_check_overlap(&spec, &extents, extents.in_shift, extents.out_shift,
                                             &party->in_place, &why))
        party->in_place = false;
    if (party->place == PLACE_HOST) {
        party->in_staged = draw(state, 2);
        party->out_staged = party->in_place ? party->in_staged : draw(state, 2);
    }
    uint64_t size = max_u64(1, type_size(spec.shape.type));
    struct buffers buffers = {.in_count = extents.in_bytes / size,
                              .out_count = extents.out_bytes / size};
    buffers.in_start = party->in_place ? extents.in_shift / size : 0;
    buffers.out_start = party->in_place ? extents.out_shift / size : buffers.in_count;
    buffers.total =
        max_u64(buffers.in_start + buffers.in_count, buffers.out_start + buffers.out_count);
    return buffers;
}

uint32_t *draw_hosts(uint64_t *state, uint32_t hosts, uint32_t most, uint32_t *size)
{
    uint32_t *host_of = xcalloc((size_t)hosts * most, sizeof(uint32_t));
    bool shuffled = draw(state, 4);
    *size = 0;
    for (uint32_t host = 0; host < hosts; host++) {
        for (uint64_t left = 1 + draw(state, most); left; left--) {
            uint64_t at = shuffled ? draw(state, *size + 1) : *size;
            host_of[(*size)++] = host_of[at];
            host_of[at] = host;
        }
    }
    return host_of;
}
