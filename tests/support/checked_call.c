#include "tests/support/checked_call.h"

#include <inttypes.h>
#include <stdlib.h>

#define GUARD_BYTES ((size_t)128)
#define POISON 0xa5

static void *plain_alloc(const struct rank *rank, size_t bytes)
{
    (void)rank;
    void *buffer = malloc(bytes);
    EXPECT(buffer);
    return buffer;
}

static void *mapped_alloc(const struct rank *rank, size_t bytes)
{
    void *buffer = NULL;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, bytes, &buffer));
    return buffer;
}

static void mapped_free(void *buffer)
{
    EXPECT_OK(colld_free(buffer));
}

static void copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

const struct test_memory plain_memory = {"plain", plain_alloc, free, copy, copy};
const struct test_memory mapped_memory = {"mapped", mapped_alloc, mapped_free, copy, copy};

struct guarded {
    const struct test_memory *memory;
    char *base;
    char *image; /* what it should hold, guards included */
    size_t bytes;
};

/* A range of elements in one of the guarded buffers. */
struct view {
    struct guarded *buffer;
    size_t offset; /* in bytes */
    size_t count;
};

struct pending_call {
    struct checked_call checked;
    struct test_data data;
    colld_group *group;
    int rank, size, root;
    size_t *in_counts, *out_counts; /* by rank, as if every kind were uneven */
    struct guarded buffers[2];
    struct view in, out;
    colld_request *requests[2];
};

static size_t drawn_count(const struct checked_call *checked, int from, int to)
{
    uint64_t random = reference_hash(~checked->seed, (uint64_t)from, (uint64_t)to);
    return random % 4 == 0 ? 0 : checked->count - (random >> 8) % (checked->count + 1);
}

/* The block that goes from one rank to another. */
static size_t block_count(const struct checked_call *checked, int from, int to)
{
    switch (checked->kind) {
    case CALL_BARRIER:
        return 0;
    case CALL_REDUCE_SCATTER_V:
        return drawn_count(checked, to, to);
    case CALL_ALL_GATHER_V:
        return drawn_count(checked, from, from);
    case CALL_ALL_TO_ALL_V:
        return checked->in_place && from > to ? drawn_count(checked, to, from)
                                              : drawn_count(checked, from, to);
    default:
        return checked->count;
    }
}

static bool sends_blocks(enum call_kind kind)
{
    return kind == CALL_REDUCE_SCATTER || kind == CALL_REDUCE_SCATTER_V || kind == CALL_SCATTER ||
           kind == CALL_ALL_TO_ALL || kind == CALL_ALL_TO_ALL_V;
}

static bool receives_blocks(enum call_kind kind)
{
    return kind == CALL_ALL_GATHER || kind == CALL_ALL_GATHER_V || kind == CALL_GATHER ||
           kind == CALL_ALL_TO_ALL || kind == CALL_ALL_TO_ALL_V;
}

/* Where the block for `to` starts in the input of `from`. */
static size_t sent_before(const struct checked_call *checked, int from, int to)
{
    size_t total = 0;
    for (int other = 0; sends_blocks(checked->kind) && other < to; other++)
        total += block_count(checked, from, other);
    return total;
}

/* And where it starts in the output of `to`. */
static size_t received_before(const struct checked_call *checked, int from, int to)
{
    size_t total = 0;
    for (int other = 0; receives_blocks(checked->kind) && other < from; other++)
        total += block_count(checked, other, to);
    return total;
}

static void measure(struct pending_call *s)
{
    const struct checked_call *checked = &s->checked;
    enum call_kind kind = checked->kind;
    for (int other = 0; other < s->size; other++) {
        s->in_counts[other] = block_count(checked, s->rank, other);
        s->out_counts[other] = block_count(checked, other, s->rank);
    }
    size_t own = s->in_counts[s->rank];
    s->in.count = sends_blocks(kind) ? sent_before(checked, s->rank, s->size) : own;
    s->out.count = receives_blocks(kind) ? received_before(checked, s->size, s->rank) : own;
    if (s->rank != s->root && (kind == CALL_BROADCAST || kind == CALL_SCATTER))
        s->in.count = 0;
    if (s->rank != s->root && (kind == CALL_REDUCE || kind == CALL_GATHER))
        s->out.count = 0;
}

static size_t end_of(const struct pending_call *s, struct view view)
{
    return view.offset + view.count * reference_size(s->checked.type);
}

static void guarded_init(struct guarded *buffer, const struct rank *rank,
                         const struct test_memory *memory, size_t end)
{
    size_t bytes = end + GUARD_BYTES;
    *buffer = (struct guarded){memory, memory->alloc(rank, bytes), plain_alloc(rank, bytes), bytes};
    memset(buffer->image, POISON, bytes);
}

static void place_buffers(struct pending_call *s, const struct rank *rank)
{
    const struct checked_call *checked = &s->checked;
    size_t size = reference_size(checked->type);
    s->in.offset = s->out.offset = GUARD_BYTES + checked->shift * size;
    s->in.buffer = s->out.buffer = &s->buffers[0];
    if (!checked->in_place) {
        s->out.buffer = &s->buffers[1];
        guarded_init(s->in.buffer, rank, checked->in, end_of(s, s->in));
        guarded_init(s->out.buffer, rank, checked->out, end_of(s, s->out));
        return;
    }
    if (s->in.count && s->out.count &&
        sends_blocks(checked->kind) != receives_blocks(checked->kind)) {
        s->in.offset += received_before(checked, s->rank, s->rank) * size;
        s->out.offset += sent_before(checked, s->rank, s->rank) * size;
    }
    size_t in_end = end_of(s, s->in);
    size_t out_end = end_of(s, s->out);
    guarded_init(s->in.buffer, rank, checked->in, in_end > out_end ? in_end : out_end);
}

static void write_expected(struct pending_call *s)
{
    const struct checked_call *checked = &s->checked;
    char *out = s->out.buffer->image + s->out.offset;
    if (!s->out.count)
        return;
    if (s->data.op) {
        reference_fill_reduced(&s->data, s->size, sent_before(checked, 0, s->rank), s->out.count,
                               out);
        return;
    }
    int only = checked->kind == CALL_SEND ? (s->rank + s->size - s->root) % s->size : s->root;
    for (int from = 0; from < s->size; from++) {
        if (!receives_blocks(checked->kind) && from != only)
            continue;
        reference_fill(&s->data, from, sent_before(checked, from, s->rank), s->out_counts[from],
                       out);
        out += s->out_counts[from] * reference_size(checked->type);
    }
}

static struct pending_call *prepare(const struct rank *rank, const struct checked_call *checked)
{
    struct pending_call *s = plain_alloc(rank, sizeof(*s));
    int size = colld_size(rank->group);
    *s = (struct pending_call){.checked = *checked,
                               .group = rank->group,
                               .rank = colld_rank(rank->group),
                               .size = size,
                               .root = checked->root % size,
                               .in_counts = plain_alloc(rank, size * sizeof(size_t)),
                               .out_counts = plain_alloc(rank, size * sizeof(size_t))};
    s->checked.type = checked->kind == CALL_BARRIER ? COLLD_U8 : checked->type;
    s->checked.in = checked->in ? checked->in : &plain_memory;
    s->checked.out = checked->out ? checked->out : &plain_memory;
    s->checked.in_place =
        checked->kind == CALL_BROADCAST || (checked->in_place && checked->kind != CALL_SEND);
    s->data = (struct test_data){s->checked.type, kind_reduces(checked->kind) ? checked->op : 0,
                                 checked->seed, checked->rough};
    measure(s);
    place_buffers(s, rank);
    reference_fill(&s->data, s->rank, 0, s->in.count, s->in.buffer->image + s->in.offset);
    for (struct guarded *buffer = s->buffers; buffer < s->buffers + 2 && buffer->base; buffer++)
        buffer->memory->upload(buffer->base, buffer->image, buffer->bytes);
    write_expected(s);
    return s;
}

static struct text describe(const struct pending_call *s)
{
    const struct checked_call *checked = &s->checked;
    struct text text;
    text_set(&text,
             "rank %d of %d: %s of %zu %s, op %s, root %d, seed %" PRIu64
             ", algorithm %s, %d channels, %s to %s, shift %zu",
             s->rank, s->size, kind_name(checked->kind), checked->count, type_name(checked->type),
             s->data.op ? op_name(s->data.op) : "none", s->root, checked->seed,
             checked->call.algorithm ? checked->call.algorithm : "auto", checked->call.channels,
             checked->in->name, checked->in_place ? "itself" : checked->out->name, checked->shift);
    return text;
}

static void expect_success(const struct pending_call *s, colld_status status)
{
    EXPECT_MSG(!status, "%s: %s: %s", describe(s).chars, colld_status_name(status),
               colld_last_error());
}

static colld_status pass_on(struct pending_call *s, const void *in, void *out, colld_call call)
{
    const struct checked_call *checked = &s->checked;
    colld_call sending = call;
    sending.request = &s->requests[1];
    sending.stats = NULL;
    sending.done = NULL;
    sending.key = call.key = NULL;
    expect_success(s, colld_send(s->group, in, checked->count, checked->type,
                                 (s->rank + s->root) % s->size, checked->seed, &sending));
    return colld_recv(s->group, out, checked->count, checked->type,
                      (s->rank + s->size - s->root) % s->size, checked->seed, &call);
}

static colld_status make_call(struct pending_call *s, const colld_call *call)
{
    void *in = s->in.count ? s->in.buffer->base + s->in.offset : NULL;
    void *out = s->out.count ? s->out.buffer->base + s->out.offset : NULL;
    colld_group *group = s->group;
    size_t count = s->checked.count;
    colld_type type = s->checked.type;
    colld_op op = s->checked.op;
    switch (s->checked.kind) {
    case CALL_BARRIER:
        return colld_barrier(group, call);
    case CALL_ALL_REDUCE:
        return colld_all_reduce(group, in, out, count, type, op, call);
    case CALL_REDUCE:
        return colld_reduce(group, in, out, count, type, op, s->root, call);
    case CALL_REDUCE_SCATTER:
        return colld_reduce_scatter(group, in, out, count, type, op, call);
    case CALL_REDUCE_SCATTER_V:
        return colld_reduce_scatter_v(group, in, out, s->in_counts, type, op, call);
    case CALL_ALL_GATHER:
        return colld_all_gather(group, in, out, count, type, call);
    case CALL_ALL_GATHER_V:
        return colld_all_gather_v(group, in, out, s->out_counts, type, call);
    case CALL_BROADCAST:
        return colld_broadcast(group, out, count, type, s->root, call);
    case CALL_GATHER:
        return colld_gather(group, in, out, count, type, s->root, call);
    case CALL_SCATTER:
        return colld_scatter(group, in, out, count, type, s->root, call);
    case CALL_ALL_TO_ALL:
        return colld_all_to_all(group, in, out, count, type, call);
    case CALL_ALL_TO_ALL_V:
        return colld_all_to_all_v(group, in, s->in_counts, out, s->out_counts, type, call);
    default:
        return pass_on(s, in, out, *call);
    }
}

static void check_and_free(const struct pending_call *s, struct guarded *buffer)
{
    colld_type type = s->checked.type;
    size_t size = reference_size(type);
    bool is_output = buffer == s->out.buffer;
    char *found = plain_alloc(NULL, buffer->bytes);
    buffer->memory->download(found, buffer->base, buffer->bytes);
    if (memcmp(found, buffer->image, buffer->bytes) != 0) {
        size_t at = 0;
        while (reference_load(type, found, at) == reference_load(type, buffer->image, at))
            at++;
        struct view view = is_output ? s->out : s->in;
        expect_failed(__FILE__, __LINE__,
                      "%s: element %td of the %zu in the %s is 0x%" PRIx64 ", not 0x%" PRIx64,
                      describe(s).chars, (ptrdiff_t)(at - view.offset / size), view.count,
                      is_output ? "output" : "input", reference_load(type, found, at),
                      reference_load(type, buffer->image, at));
    }
    free(found);
    free(buffer->image);
    buffer->memory->free(buffer->base);
}

struct pending_call *checked_call_start(const struct rank *rank, const struct checked_call *checked)
{
    struct pending_call *s = prepare(rank, checked);
    colld_call call = checked->call;
    call.request = &s->requests[0];
    expect_success(s, make_call(s, &call));
    s->checked.call.key = NULL; /* the caller's to reuse */
    return s;
}

void checked_call_finish(struct pending_call *state)
{
    for (size_t i = 0; i < 2; i++) {
        if (state->requests[i])
            expect_success(state, colld_wait(state->requests[i], -1));
        colld_release(state->requests[i]);
    }
    for (size_t i = 0; i < 2 && state->buffers[i].base; i++)
        check_and_free(state, &state->buffers[i]);
    free(state->in_counts);
    free(state->out_counts);
    free(state);
}

void checked_call_run(const struct rank *rank, const struct checked_call *checked)
{
    struct pending_call *s = prepare(rank, checked);
    expect_success(s, make_call(s, &checked->call));
    checked_call_finish(s);
}

bool checked_call_is_supported(const struct rank *rank, const struct checked_call *checked)
{
    if (!checked->call.algorithm)
        return true;
    bool barrier = checked->kind == CALL_BARRIER;
    bool uneven = kind_count_arrays(checked->kind);
    int size = colld_size(rank->group);
    uint64_t counts[2 * JOB_MAX];
    for (int other = 0; other < size; other++)
        counts[other] = counts[size + other] = block_count(checked, other, other);
    struct call_spec spec = {.shape = {.count = uneven || barrier ? 0 : checked->count,
                                       .kind = checked->kind,
                                       .type = barrier ? 0 : checked->type,
                                       .op = kind_reduces(checked->kind) ? checked->op : 0},
                             .counts = uneven ? counts : NULL,
                             .size = (uint32_t)size,
                             .keyed = checked->call.key,
                             .reproducible = rank->options.flags & COLLD_REPRODUCIBLE};
    return spec_allows(&spec, value_named(algorithm_name, checked->call.algorithm));
}

struct checked_call checked_call_draw(const struct rank *rank, uint64_t seed, size_t most_bytes)
{
    uint64_t own = reference_hash(seed, 0, (uint64_t)colld_rank(rank->group));
    struct checked_call checked = {
        .kind = CALL_BARRIER + reference_hash(seed, 1, 0) % (CALL_SEND - CALL_BARRIER + 1),
        .type = COLLD_BOOL + reference_hash(seed, 2, 0) % COLLD_F64,
        .op = COLLD_SUM + reference_hash(seed, 3, 0) % COLLD_BXOR,
        .root = (int)(reference_hash(seed, 4, 0) % JOB_MAX),
        .seed = seed,
        .call.algorithm = algorithm_name(reference_hash(seed, 5, 0) % (ALGORITHM_DOUBLING + 1)),
        .call.channels = (int)(reference_hash(seed, 6, 0) % 4),
        .shift = own % 8,
    };
    if (!reference_defines(checked.type, checked.op))
        checked.op = COLLD_SUM;
    /* Small counts come up as often as large ones. */
    size_t most = most_bytes / reference_size(checked.type) >> reference_hash(seed, 7, 0) % 4 * 4;
    checked.count = reference_hash(seed, 8, 0) % (most + 2);
    checked.in_place =
        (checked.kind == CALL_ALL_TO_ALL_V ? reference_hash(seed, 9, 0) : own >> 8) % 2;
    if (strcmp(checked.call.algorithm, "auto") == 0 || !checked_call_is_supported(rank, &checked))
        checked.call.algorithm = NULL;
    return checked;
}
