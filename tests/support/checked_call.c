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

struct trial_state {
    struct trial trial;
    struct test_data data;
    colld_group *group;
    int rank, size, root;
    size_t *in_counts, *out_counts; /* by rank, as if every kind were uneven */
    struct guarded buffers[2];
    struct view in, out;
    colld_request *requests[2];
};

static size_t drawn_count(const struct trial *trial, int from, int to)
{
    uint64_t random = reference_hash(~trial->seed, (uint64_t)from, (uint64_t)to);
    return random % 4 == 0 ? 0 : trial->count - (random >> 8) % (trial->count + 1);
}

/* The block that goes from one rank to another. */
static size_t block_count(const struct trial *trial, int from, int to)
{
    switch (trial->kind) {
    case CALL_BARRIER:
        return 0;
    case CALL_REDUCE_SCATTER_V:
        return drawn_count(trial, to, to);
    case CALL_ALL_GATHER_V:
        return drawn_count(trial, from, from);
    case CALL_ALL_TO_ALL_V:
        return trial->in_place && from > to ? drawn_count(trial, to, from)
                                            : drawn_count(trial, from, to);
    default:
        return trial->count;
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
static size_t sent_before(const struct trial *trial, int from, int to)
{
    size_t total = 0;
    for (int other = 0; sends_blocks(trial->kind) && other < to; other++)
        total += block_count(trial, from, other);
    return total;
}

/* And where it starts in the output of `to`. */
static size_t received_before(const struct trial *trial, int from, int to)
{
    size_t total = 0;
    for (int other = 0; receives_blocks(trial->kind) && other < from; other++)
        total += block_count(trial, other, to);
    return total;
}

static void measure(struct trial_state *s)
{
    const struct trial *trial = &s->trial;
    enum call_kind kind = trial->kind;
    for (int other = 0; other < s->size; other++) {
        s->in_counts[other] = block_count(trial, s->rank, other);
        s->out_counts[other] = block_count(trial, other, s->rank);
    }
    size_t own = s->in_counts[s->rank];
    s->in.count = sends_blocks(kind) ? sent_before(trial, s->rank, s->size) : own;
    s->out.count = receives_blocks(kind) ? received_before(trial, s->size, s->rank) : own;
    if (s->rank != s->root && (kind == CALL_BROADCAST || kind == CALL_SCATTER))
        s->in.count = 0;
    if (s->rank != s->root && (kind == CALL_REDUCE || kind == CALL_GATHER))
        s->out.count = 0;
}

static size_t end_of(const struct trial_state *s, struct view view)
{
    return view.offset + view.count * reference_size(s->trial.type);
}

static void guarded_init(struct guarded *buffer, const struct rank *rank,
                         const struct test_memory *memory, size_t end)
{
    size_t bytes = end + GUARD_BYTES;
    *buffer = (struct guarded){memory, memory->alloc(rank, bytes), plain_alloc(rank, bytes), bytes};
    memset(buffer->image, POISON, bytes);
}

static void place_buffers(struct trial_state *s, const struct rank *rank)
{
    const struct trial *trial = &s->trial;
    size_t size = reference_size(trial->type);
    s->in.offset = s->out.offset = GUARD_BYTES + trial->shift * size;
    s->in.buffer = s->out.buffer = &s->buffers[0];
    if (!trial->in_place) {
        s->out.buffer = &s->buffers[1];
        guarded_init(s->in.buffer, rank, trial->in, end_of(s, s->in));
        guarded_init(s->out.buffer, rank, trial->out, end_of(s, s->out));
        return;
    }
    if (s->in.count && s->out.count && sends_blocks(trial->kind) != receives_blocks(trial->kind)) {
        s->in.offset += received_before(trial, s->rank, s->rank) * size;
        s->out.offset += sent_before(trial, s->rank, s->rank) * size;
    }
    size_t in_end = end_of(s, s->in);
    size_t out_end = end_of(s, s->out);
    guarded_init(s->in.buffer, rank, trial->in, in_end > out_end ? in_end : out_end);
}

static void write_expected(struct trial_state *s)
{
    const struct trial *trial = &s->trial;
    char *out = s->out.buffer->image + s->out.offset;
    if (!s->out.count)
        return;
    if (s->data.op) {
        reference_fill_reduced(&s->data, s->size, sent_before(trial, 0, s->rank), s->out.count,
                               out);
        return;
    }
    int only = trial->kind == CALL_SEND ? (s->rank + s->size - s->root) % s->size : s->root;
    for (int from = 0; from < s->size; from++) {
        if (!receives_blocks(trial->kind) && from != only)
            continue;
        reference_fill(&s->data, from, sent_before(trial, from, s->rank), s->out_counts[from], out);
        out += s->out_counts[from] * reference_size(trial->type);
    }
}

static struct trial_state *prepare(const struct rank *rank, const struct trial *trial)
{
    struct trial_state *s = plain_alloc(rank, sizeof(*s));
    int size = colld_size(rank->group);
    *s = (struct trial_state){.trial = *trial,
                              .group = rank->group,
                              .rank = colld_rank(rank->group),
                              .size = size,
                              .root = trial->root % size,
                              .in_counts = plain_alloc(rank, size * sizeof(size_t)),
                              .out_counts = plain_alloc(rank, size * sizeof(size_t))};
    s->trial.type = trial->kind == CALL_BARRIER ? COLLD_U8 : trial->type;
    s->trial.in = trial->in ? trial->in : &plain_memory;
    s->trial.out = trial->out ? trial->out : &plain_memory;
    s->trial.in_place =
        trial->kind == CALL_BROADCAST || (trial->in_place && trial->kind != CALL_SEND);
    s->data = (struct test_data){s->trial.type, kind_reduces(trial->kind) ? trial->op : 0,
                                 trial->seed, trial->rough};
    measure(s);
    place_buffers(s, rank);
    reference_fill(&s->data, s->rank, 0, s->in.count, s->in.buffer->image + s->in.offset);
    for (struct guarded *buffer = s->buffers; buffer < s->buffers + 2 && buffer->base; buffer++)
        buffer->memory->upload(buffer->base, buffer->image, buffer->bytes);
    write_expected(s);
    return s;
}

static struct text describe(const struct trial_state *s)
{
    const struct trial *trial = &s->trial;
    struct text text;
    text_set(&text,
             "rank %d of %d: %s of %zu %s, op %s, root %d, seed %" PRIu64
             ", algorithm %s, %d channels, %s to %s, shift %zu",
             s->rank, s->size, kind_name(trial->kind), trial->count, type_name(trial->type),
             s->data.op ? op_name(s->data.op) : "none", s->root, trial->seed,
             trial->call.algorithm ? trial->call.algorithm : "auto", trial->call.channels,
             trial->in->name, trial->in_place ? "itself" : trial->out->name, trial->shift);
    return text;
}

static void expect_success(const struct trial_state *s, colld_status status)
{
    EXPECT_MSG(!status, "%s: %s: %s", describe(s).chars, colld_status_name(status),
               colld_last_error());
}

static colld_status pass_on(struct trial_state *s, const void *in, void *out, colld_call call)
{
    const struct trial *trial = &s->trial;
    colld_call sending = call;
    sending.request = &s->requests[1];
    sending.stats = NULL;
    sending.done = NULL;
    sending.key = call.key = NULL;
    expect_success(s, colld_send(s->group, in, trial->count, trial->type,
                                 (s->rank + s->root) % s->size, trial->seed, &sending));
    return colld_recv(s->group, out, trial->count, trial->type,
                      (s->rank + s->size - s->root) % s->size, trial->seed, &call);
}

static colld_status make_call(struct trial_state *s, const colld_call *call)
{
    void *in = s->in.count ? s->in.buffer->base + s->in.offset : NULL;
    void *out = s->out.count ? s->out.buffer->base + s->out.offset : NULL;
    colld_group *group = s->group;
    size_t count = s->trial.count;
    colld_type type = s->trial.type;
    colld_op op = s->trial.op;
    switch (s->trial.kind) {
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

static void check_and_free(const struct trial_state *s, struct guarded *buffer)
{
    colld_type type = s->trial.type;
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

struct trial_state *trial_start(const struct rank *rank, const struct trial *trial)
{
    struct trial_state *s = prepare(rank, trial);
    colld_call call = trial->call;
    call.request = &s->requests[0];
    expect_success(s, make_call(s, &call));
    s->trial.call.key = NULL; /* the caller's to reuse */
    return s;
}

void trial_finish(struct trial_state *state)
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

void trial_run(const struct rank *rank, const struct trial *trial)
{
    struct trial_state *s = prepare(rank, trial);
    expect_success(s, make_call(s, &trial->call));
    trial_finish(s);
}

bool trial_is_supported(const struct rank *rank, const struct trial *trial)
{
    if (!trial->call.algorithm)
        return true;
    bool barrier = trial->kind == CALL_BARRIER;
    bool uneven = kind_count_arrays(trial->kind);
    int size = colld_size(rank->group);
    uint64_t counts[2 * JOB_MAX];
    for (int other = 0; other < size; other++)
        counts[other] = counts[size + other] = block_count(trial, other, other);
    struct call_spec spec = {.shape = {.count = uneven || barrier ? 0 : trial->count,
                                       .kind = trial->kind,
                                       .type = barrier ? 0 : trial->type,
                                       .op = kind_reduces(trial->kind) ? trial->op : 0},
                             .counts = uneven ? counts : NULL,
                             .size = (uint32_t)size,
                             .keyed = trial->call.key,
                             .reproducible = rank->options.flags & COLLD_REPRODUCIBLE};
    return spec_allows(&spec, value_named(algorithm_name, trial->call.algorithm));
}

struct trial trial_draw(const struct rank *rank, uint64_t seed, size_t most_bytes)
{
    uint64_t own = reference_hash(seed, 0, (uint64_t)colld_rank(rank->group));
    struct trial trial = {
        .kind = CALL_BARRIER + reference_hash(seed, 1, 0) % (CALL_SEND - CALL_BARRIER + 1),
        .type = COLLD_BOOL + reference_hash(seed, 2, 0) % COLLD_F64,
        .op = COLLD_SUM + reference_hash(seed, 3, 0) % COLLD_BXOR,
        .root = (int)(reference_hash(seed, 4, 0) % JOB_MAX),
        .seed = seed,
        .call.algorithm = algorithm_name(reference_hash(seed, 5, 0) % (ALGORITHM_DOUBLING + 1)),
        .call.channels = (int)(reference_hash(seed, 6, 0) % 4),
        .shift = own % 8,
    };
    if (!reference_defines(trial.type, trial.op))
        trial.op = COLLD_SUM;
    /* Small counts come up as often as large ones. */
    size_t most = most_bytes / reference_size(trial.type) >> reference_hash(seed, 7, 0) % 4 * 4;
    trial.count = reference_hash(seed, 8, 0) % (most + 2);
    trial.in_place = (trial.kind == CALL_ALL_TO_ALL_V ? reference_hash(seed, 9, 0) : own >> 8) % 2;
    if (strcmp(trial.call.algorithm, "auto") == 0 || !trial_is_supported(rank, &trial))
        trial.call.algorithm = NULL;
    return trial;
}
