/* A round moves one step of every block. A rank writes that part of its input to its cell, in one
 * slot or in a slot for each rank, and then copies or combines what is meant for it.
 *
 * An all-reduce done that way has every rank read every input. So above `whole_bytes` a round cuts
 * its part into a share for each rank. A rank writes the shares of the others and reduces its own.
 * It writes the result over each input that it has just read, so every rank finds all results in
 * its own cell after the next meeting. That takes one more round in all. A cache line is then only
 * ever written by the core that has just read it, which is far cheaper than taking it from readers.
 *
 * Every element is reduced in one pass, in rank order, by the daemon's kernels. So it has the bits
 * that the daemon would give it. */
#include "client/board/rounds.h"

#include "client/board/float_mode.h"
#include "client/board/meeting.h"

/* Up to here the portable kernel is done before a wide one has padded its operands. */
#define NARROW_PASS_BYTES 64

bool rounds_can_run(const struct shape *shape)
{
    return !kind_count_arrays(shape->kind) && !shape->algorithm && !shape->channels &&
           (FLOAT_MODE_KNOWN || !shape->op || !type_is_float(shape->type));
}

static size_t divide_up(size_t total, size_t part)
{
    return (total + part - 1) / part;
}

void rounds_plan(struct rounds *rounds)
{
    const struct board *board = rounds->board;
    unsigned kind = rounds->shape->kind;
    size_t bytes = rounds->shape->count * type_size(rounds->shape->type);
    rounds->block_bytes = rounds->step = bytes;
    rounds->scatters =
        kind == CALL_REDUCE_SCATTER || kind == CALL_SCATTER || kind == CALL_ALL_TO_ALL;
    rounds->shares = kind == CALL_ALL_REDUCE && bytes > board->whole_bytes;
    rounds->count = 1;
    size_t written = rounds->scatters ? bytes * board->size : bytes;
    rounds->tiny = written <= sizeof(((struct board_cell *)0)->tiny) && !rounds->shares;
    if (written <= board->cell_bytes && !rounds->shares)
        return;
    /* Steps are whole cache lines, and as even as they can be. */
    size_t slots = rounds->scatters || rounds->shares ? board->size : 1;
    size_t lines = divide_up(bytes, (size_t)CACHE_LINE * (rounds->shares ? board->size : 1));
    size_t steps = divide_up(lines, board->cell_bytes / CACHE_LINE / slots);
    rounds->step = divide_up(lines, steps) * CACHE_LINE;
    rounds->count = (uint32_t)steps + rounds->shares;
}

static char *slot_of(const struct rounds *rounds, uint32_t rank, uint32_t side, uint32_t slot)
{
    struct board_cell *cell = board_cell(rounds->board, rank, side);
    return (rounds->tiny ? cell->tiny : cell->data) + slot * rounds->step;
}

/* A part of a block, in bytes. */
struct part {
    size_t at, bytes;
};

static struct part nth_step(const struct rounds *rounds, size_t n)
{
    size_t at = n * rounds->step;
    size_t left = at < rounds->block_bytes ? rounds->block_bytes - at : 0;
    return (struct part){at, left < rounds->step ? left : rounds->step};
}

static struct part share_of(const struct rounds *rounds, uint32_t round, uint32_t rank)
{
    return nth_step(rounds, (size_t)round * rounds->board->size + rank);
}

void rounds_write(const struct rounds *rounds, uint32_t round)
{
    const struct board *board = rounds->board;
    if (!rounds->in)
        return;
    struct part part = nth_step(rounds, round);
    if (!rounds->scatters && !rounds->shares) {
        memcpy(slot_of(rounds, board->rank, board->side, 0), rounds->in + part.at, part.bytes);
        return;
    }
    for (uint32_t to = 0; to < board->size; to++) {
        if (rounds->shares)
            part = share_of(rounds, round, to);
        size_t at = part.at + (rounds->scatters ? to * rounds->block_bytes : 0);
        if (to != board->rank && part.bytes)
            memcpy(slot_of(rounds, board->rank, board->side, to), rounds->in + at, part.bytes);
    }
}

/* Where this rank finds what `from` has for it. The meeting has changed sides already. */
static const char *source(const struct rounds *rounds, uint32_t from, struct part part)
{
    const struct board *board = rounds->board;
    if (from == board->rank)
        return rounds->in + (rounds->scatters ? from * rounds->block_bytes : 0) + part.at;
    return slot_of(rounds, from, board->side ^ 1,
                   rounds->scatters || rounds->shares ? board->rank : 0);
}

static void reduce(const struct rounds *rounds, struct part part)
{
    const struct board *board = rounds->board;
    const struct shape *shape = rounds->shape;
    struct job_operand operands[2 * BOARD_RANKS_MAX];
    if (!part.bytes)
        return;
    for (uint32_t from = 0; from < board->size; from++)
        operands[from] = (struct job_operand){.data = (void *)source(rounds, from, part)};
    struct job_operand *targets = operands + board->size;
    uint32_t written = 0;
    targets[written++] = (struct job_operand){.data = rounds->out + part.at};
    for (uint32_t from = 0; rounds->shares && from < board->size; from++)
        if (from != board->rank)
            targets[written++] = operands[from];
    struct pass pass = {.type = shape->type,
                        .op = shape->op,
                        .divisor = shape->op == COLLD_AVG ? board->size : 0,
                        .sources = board->size,
                        .targets = written,
                        .count = part.bytes >> __builtin_ctz(type_size(shape->type)),
                        .operands = operands};
    float_mode callers = float_mode_reset();
    (part.bytes <= NARROW_PASS_BYTES ? kernel_run_portable : board->kernel)(&pass, false);
    float_mode_restore(callers);
}

static void fetch_results(const struct rounds *rounds, uint32_t round)
{
    const struct board *board = rounds->board;
    for (uint32_t from = 0; from < board->size; from++) {
        struct part part = share_of(rounds, round, from);
        if (from != board->rank && part.bytes)
            memcpy(rounds->out + part.at, slot_of(rounds, board->rank, board->side, from),
                   part.bytes);
    }
}

static void fetch(const struct rounds *rounds, uint32_t from, uint32_t block, struct part part)
{
    if (!part.bytes)
        return;
    char *to = rounds->out + block * rounds->block_bytes + part.at;
    const char *data = source(rounds, from, part);
    if (to != data)
        memcpy(to, data, part.bytes);
}

void rounds_read(const struct rounds *rounds, uint32_t round)
{
    const struct shape *shape = rounds->shape;
    if (!rounds->out)
        return;
    if (rounds->shares) {
        if (round)
            fetch_results(rounds, round - 1);
        reduce(rounds, share_of(rounds, round, rounds->board->rank));
    } else if (shape->op) {
        reduce(rounds, nth_step(rounds, round));
    } else if (shape->kind == CALL_BROADCAST || shape->kind == CALL_SCATTER) {
        fetch(rounds, (uint32_t)shape->root, 0, nth_step(rounds, round));
    } else {
        for (uint32_t from = 0; from < rounds->board->size; from++)
            fetch(rounds, from, from, nth_step(rounds, round));
    }
}
