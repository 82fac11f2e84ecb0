/* How a rank waits depends on where the missing ranks last ran. If they all have other processors,
 * it spins. If one shares its own, spinning would only keep that rank out, so it yields. A yield
 * can also hand a whole time slice to some busy process; after that it sleeps instead for a while,
 * since the scheduler lets a sleeper back in at once. Any wait that goes on ends in sleep.
 *
 * If ranks queue for another processor, it sleeps early. The scheduler soon moves one of them to a
 * processor that idles, and takes about 100 ms to move one to a processor that spins. */
#include "client/board/meeting.h"

#include <sched.h>

#include "client/group.h"
#include "proto/support/clock.h"

#define LOOKS_PER_CLOCK 32
#define SPIN_NS UINT64_C(200000)
#define SPIN_LOPSIDED_NS UINT64_C(6000)
#define YIELD_NS UINT64_C(100000)
#define COSTLY_YIELD_NS UINT64_C(500000)
/* One costly yield may be chance, so the time without any starts short and grows with each. */
#define BACKOFF_MIN_NS UINT64_C(1000000)
#define BACKOFF_MAX_NS UINT64_C(128000000)
#define BACKOFF_GROWTH 4

static uint64_t ticket_of(const struct meeting *meeting)
{
    return board_ticket(meeting->sequence, meeting->round);
}

static void ring(const struct board *board)
{
    if (atomic_load(&board->header->bell.sleepers))
        bell_ring(&board->header->bell);
}

/* Sets the cell's state to `to`, provided that it is lower than `below`. */
static bool raise_state(struct board_cell *cell, uint64_t below, uint64_t to)
{
    uint64_t state = atomic_load_explicit(&cell->state, memory_order_relaxed);
    while (board_compare(state, below) < 0)
        if (atomic_compare_exchange_weak(&cell->state, &state, to))
            return true;
    return false;
}

/* The compiler's own would fetch the line for reading, unless it may assume a newer processor. */
static void prefetch_to_write(const struct board_cell *cell)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" ::"m"(cell->state));
#else
    __builtin_prefetch(cell, 1);
#endif
}

static bool has_shape(const struct board_cell *cell, const struct shape *shape, uint64_t ticket)
{
    bool equal = memcmp(&cell->shape, shape, sizeof(*shape)) == 0;
    atomic_thread_fence(memory_order_acquire);
    return equal && atomic_load_explicit(&cell->state, memory_order_relaxed) == ticket;
}

static enum meeting_result look(struct meeting *meeting)
{
    struct board *board = &meeting->group->board;
    uint64_t ticket = ticket_of(meeting);
    for (uint64_t left = meeting->missing; left; left &= left - 1) {
        uint32_t rank = (uint32_t)__builtin_ctzll(left);
        const struct board_cell *cell = board_cell(board, rank, board->side);
        int64_t order = board_compare(atomic_load(&cell->state), ticket);
        if (order < 0)
            continue;
        if (order > 0 || (!meeting->round && !has_shape(cell, meeting->shape, ticket)))
            return MEETING_FAILED;
        meeting->missing &= ~(UINT64_C(1) << rank);
    }
    if (meeting->missing)
        return MEETING_OPEN;
    board->side ^= 1;
    prefetch_to_write(board_cell(board, board->rank, board->side));
    return MEETING_MET;
}

enum meeting_result meeting_post(struct meeting *meeting)
{
    struct board *board = &meeting->group->board;
    struct board_cell *cell = board_cell(board, board->rank, board->side);
    uint64_t ticket = ticket_of(meeting);
    atomic_store_explicit(&board->journal->ticket, ticket, memory_order_relaxed);
    atomic_store_explicit(&board->journal->posted_at, meeting->now, memory_order_relaxed);
    cell->shape = *meeting->shape;
    bool posted = raise_state(cell, ticket, ticket);
    meeting->missing = UINT64_MAX >> (BOARD_RANKS_MAX - board->size);
    meeting->missing &= ~((uint64_t)posted << board->rank);
    enum meeting_result result = look(meeting);
    if (result != MEETING_OPEN)
        ring(board);
    cpu_hint_publish(&board->header->cpus[board->rank], cpu_hint());
    return result;
}

bool meeting_is_off(const struct meeting *meeting)
{
    const struct board *board = &meeting->group->board;
    if (meeting->group->client->dead)
        return true;
    if (!meeting->round)
        return board->journal->closed || board->contenders;
    return atomic_load_explicit(&board->journal->failing, memory_order_acquire) - 1 <=
           meeting->sequence;
}

static bool ends_wait(const struct meeting *meeting, enum meeting_result result)
{
    return result == MEETING_MET || (result == MEETING_FAILED && !meeting->round);
}

static bool shares_cpu(const struct board *board, uint64_t ranks)
{
    uint32_t own = cpu_hint();
    cpu_hint_publish(&board->header->cpus[board->rank], own);
    for (; ranks; ranks &= ranks - 1)
        if (atomic_load_explicit(&board->header->cpus[__builtin_ctzll(ranks)],
                                 memory_order_relaxed) == own)
            return true;
    return false;
}

/* Whether a missing rank's processor has at least two more ranks than this one's. */
static bool is_lopsided(const struct board *board, uint64_t missing)
{
    const _Atomic uint32_t *cpus = board->header->cpus;
    uint32_t own = atomic_load_explicit(&cpus[board->rank], memory_order_relaxed);
    uint32_t theirs = atomic_load_explicit(&cpus[__builtin_ctzll(missing)], memory_order_relaxed);
    int excess = 0;
    for (uint32_t rank = 0; rank < board->size; rank++) {
        uint32_t cpu = atomic_load_explicit(&cpus[rank], memory_order_relaxed);
        excess += (cpu == theirs) - (cpu == own);
    }
    return excess >= 2;
}

static bool may_spin(const struct meeting *meeting, uint64_t waited)
{
    return waited < SPIN_LOPSIDED_NS ||
           (waited < SPIN_NS && !is_lopsided(&meeting->group->board, meeting->missing));
}

static enum meeting_result spin(struct meeting *meeting)
{
    enum meeting_result result = MEETING_OPEN;
    for (int i = 0; i < LOOKS_PER_CLOCK && result == MEETING_OPEN; i++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
        result = look(meeting);
    }
    if (result != MEETING_MET)
        meeting->now = clock_now();
    return result;
}

/* A yield has lasted from `before` until `now`. If yields had been cheap for a good while before,
 * the past is forgotten. */
static void back_off(struct board *board, uint64_t before, uint64_t now)
{
    bool again = before - board->yields_at < BACKOFF_GROWTH * (now - before);
    uint64_t longer = BACKOFF_GROWTH * board->backoff;
    board->backoff = !again ? BACKOFF_MIN_NS : longer < BACKOFF_MAX_NS ? longer : BACKOFF_MAX_NS;
    board->yields_at = now + board->backoff;
}

static enum meeting_result yield(struct meeting *meeting)
{
    uint64_t before = meeting->now;
    sched_yield();
    meeting->now = clock_now();
    if (meeting->now - before > COSTLY_YIELD_NS)
        back_off(&meeting->group->board, before, meeting->now);
    return look(meeting);
}

static enum meeting_result nap(struct meeting *meeting, uint64_t until)
{
    struct bell *bell = &meeting->group->board.header->bell;
    uint64_t left = until > meeting->now ? until - meeting->now : 0;
    struct timespec timeout = {0, (long)(left < WATCH_NS ? left : WATCH_NS)};
    uint32_t word = atomic_load(&bell->word);
    atomic_fetch_add(&bell->sleepers, 1);
    enum meeting_result result = look(meeting);
    if (!ends_wait(meeting, result) && !meeting_is_off(meeting)) {
        syscall(SYS_futex, &bell->word, FUTEX_WAIT, word, &timeout, NULL, 0);
        result = look(meeting);
    }
    atomic_fetch_sub(&bell->sleepers, 1);
    meeting->now = clock_now();
    client_watch_daemon(meeting->group->client, meeting->now);
    return result;
}

enum meeting_result meeting_await(struct meeting *meeting, uint64_t until)
{
    const struct board *board = &meeting->group->board;
    uint64_t since = meeting->now;
    for (;;) {
        uint64_t waited = meeting->now - since;
        bool crowded = shares_cpu(board, meeting->missing);
        enum meeting_result result;
        if (!crowded && may_spin(meeting, waited))
            result = spin(meeting);
        else if (crowded && waited < YIELD_NS && meeting->now >= board->yields_at)
            result = yield(meeting);
        else
            result = nap(meeting, until);
        if (ends_wait(meeting, result))
            return result;
        if (meeting->now >= until || meeting_is_off(meeting))
            return MEETING_OPEN;
    }
}

enum meeting_result meeting_decide(struct meeting *meeting)
{
    const struct board *board = &meeting->group->board;
    uint64_t ticket = ticket_of(meeting);
    enum meeting_result result;
    while ((result = look(meeting)) == MEETING_OPEN) {
        uint32_t rank = (uint32_t)__builtin_ctzll(meeting->missing);
        if (raise_state(board_cell(board, rank, board->side), ticket, ticket + 1)) {
            ring(board);
            return MEETING_FAILED;
        }
    }
    return result;
}

void meeting_decline(struct board *board, uint64_t sequence)
{
    uint64_t closed = board_ticket(sequence, 0) + 1;
    if (raise_state(board_cell(board, board->rank, board->side), closed, closed))
        ring(board);
}
