/* A call's life on the board, and its record in the journal. */
#include <stdlib.h>

#include "client/board/meeting.h"
#include "client/board/rounds.h"
#include "client/group.h"
#include "client/process.h"
#include "proto/support/clock.h"

#define MILLISECOND UINT64_C(1000000)
#define PATIENCE_NS (BOARD_PATIENCE_MS * MILLISECOND)
/* Reading the clock once more would be much of the time that a smaller call runs. */
#define TIMED_MIN_BYTES 1024

struct board_call {
    colld_request *request;
    struct rounds rounds;
    struct meeting meeting;
    struct journal_record *record;
    int timeout_ms;
    bool noticed;       /* the daemon keeps its deadline */
    struct shape shape; /* once it has outlived its caller's */
};

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Ranks may differ in this. The call then goes to the daemon, as it does if any rank declines. */
static bool is_worth_trying(const colld_request *request, const struct extents *extents,
                            const struct queue_entry *entry)
{
    const struct board *board = &request->group->board;
    bool mapped = (!extents->in_bytes || entry->in_region != REGION_STAGED) &&
                  (!extents->out_bytes || entry->out_region != REGION_STAGED);
    return !board->busy && !board->queued && !board->journal->closed &&
           larger(extents->in_bytes, extents->out_bytes) <=
               (mapped ? board->mapped_call_bytes : board->call_bytes) &&
           rounds_can_run(&entry->shape);
}

static void set_phase(const struct board_call *call, enum journal_phase phase)
{
    atomic_store_explicit(&call->rounds.board->journal->latest,
                          (call->meeting.sequence + 1) * JOURNAL_PHASES + phase,
                          memory_order_release);
}

static void add(_Atomic uint64_t *total, uint64_t more)
{
    atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + more,
                          memory_order_relaxed);
}

static void record_end(struct board_call *call, colld_status status)
{
    struct board *board = &call->request->group->board;
    struct journal_record *record = call->record;
    bool timed = record->bytes >= TIMED_MIN_BYTES || call->request->stats;
    record->ended = timed ? clock_now() : call->meeting.now;
    record->status = (uint16_t)status;
    add(&board->journal->bytes, status ? 0 : record->bytes);
    add(&board->journal->wait_ns, record->under_way - record->submitted);
    add(&board->journal->run_ns, record->ended - record->under_way);
    set_phase(call, JOURNAL_ENDED);
    atomic_store_explicit(&board->journal->ended, ++board->ended, memory_order_release);
    if (!status && call->request->stats)
        request_fill_stats(call->request,
                           &(struct outcome){.wait_ns = record->under_way - record->submitted,
                                             .run_ns = record->ended - record->under_way,
                                             .steps = 1,
                                             .source = -1,
                                             .algorithm = ALGORITHM_DIRECT,
                                             .channels = 1});
}

/* When the rank stops waiting by itself, and turns to the daemon. */
static uint64_t end_of_patience(const struct board_call *call)
{
    uint64_t until = call->meeting.now + PATIENCE_NS;
    uint64_t deadline = call->record->submitted + (uint64_t)call->timeout_ms * MILLISECOND;
    return call->timeout_ms >= 0 && !call->noticed && deadline < until ? deadline : until;
}

/* What counts toward its timeout in the daemon. Any more may have been a pause of the whole host.
 */
static uint64_t time_waited(const struct board_call *call)
{
    uint64_t waited = clock_now() - call->record->submitted;
    return waited < PATIENCE_NS ? waited : PATIENCE_NS;
}

static enum meeting_result meet(struct board_call *call)
{
    rounds_write(&call->rounds, call->meeting.round);
    enum meeting_result result = meeting_post(&call->meeting);
    return result == MEETING_OPEN ? meeting_await(&call->meeting, end_of_patience(call)) : result;
}

static void notify_daemon(struct board_call *call)
{
    struct queue_entry entry = {.bytes = queue_entry_bytes(0, 0),
                                .flags = ENTRY_NOTICE,
                                .cookie = (uintptr_t)call->request,
                                .tag = call->meeting.sequence,
                                .timeout_ms = call->timeout_ms,
                                .waited_ns = time_waited(call)};
    queue_submit(call->request->group, &entry, NULL, 0);
    call->noticed = true;
}

/* Goes on from a meeting with this result, to the end of the call. Unless it is `patient`, it
 * returns MEETING_OPEN where a rank keeps it waiting. */
static enum meeting_result run_rounds(struct board_call *call, enum meeting_result result,
                                      bool patient)
{
    struct meeting *meeting = &call->meeting;
    for (;;) {
        if (result == MEETING_MET) {
            rounds_read(&call->rounds, meeting->round);
            if (++meeting->round == call->rounds.count)
                return MEETING_MET;
            meeting->now = clock_now();
            result = meet(call);
        } else if (meeting_is_off(meeting)) {
            if (meeting_decide(meeting) == MEETING_FAILED)
                return MEETING_FAILED;
            result = MEETING_MET;
        } else {
            if (!call->noticed)
                notify_daemon(call);
            if (!patient)
                return MEETING_OPEN;
            result = meeting_await(meeting, UINT64_MAX);
        }
    }
}

/* Under the board's lock, which it releases. */
static colld_status conclude(struct board_call *call, enum meeting_result result,
                             const char **error)
{
    colld_group *group = call->request->group;
    struct board *board = &group->board;
    colld_status status = result == MEETING_MET ? COLLD_OK : group->queue.header->broken;
    bool cut_off = result != MEETING_MET && !status;
    /* A daemon that may yet wake must find the call unfinished, as the others still wait in it. */
    if (!cut_off)
        record_end(call, status);
    if (board->made > call->meeting.sequence + 1)
        meeting_decline(board, board->made - 1);
    atomic_store_explicit(&board->busy, cut_off, memory_order_release);
    board_unlock(board);
    *error = cut_off ? group->client->cause.chars : group->queue.header->cause;
    return cut_off ? COLLD_ERR_UNAVAILABLE : status;
}

static void *run_in_background(void *argument)
{
    struct board_call *call = argument;
    colld_group *group = call->request->group;
    const char *error;
    enum meeting_result result = run_rounds(call, MEETING_OPEN, true);
    board_lock(&group->board);
    colld_status status = conclude(call, result, &error);
    request_unplace(call->request);
    request_complete(call->request, status, error);
    bell_ring(group->client->bell);
    group_exit(group);
    free(call);
    return NULL;
}

/* A rank has stopped midway, and a caller with a request must get control back. */
static bool move_to_background(const struct board_call *call)
{
    colld_group *group = call->request->group;
    struct board_call *moved = malloc(sizeof(*moved));
    if (!moved || group_enter_any(group)) {
        free(moved);
        return false;
    }
    *moved = *call;
    moved->shape = *call->meeting.shape;
    moved->meeting.shape = moved->rounds.shape = &moved->shape;
    helpers_begin(group->client, false);
    pthread_t thread;
    if (process_start_thread(&thread, "colld-board", run_in_background, moved) == 0) {
        pthread_detach(thread);
        return true;
    }
    helpers_end(group->client);
    group_exit(group);
    free(moved);
    return false;
}

/* From the first meeting on, under the board's lock. */
static void run(struct board_call *call)
{
    colld_request *request = call->request;
    struct board *board = &request->group->board;
    call->record->under_way = call->meeting.now;
    board->made++;
    enum meeting_result result = MEETING_MET;
    if (call->rounds.count == 1) {
        rounds_read(&call->rounds, 0);
    } else {
        set_phase(call, JOURNAL_UNDER_WAY);
        board_unlock(board);
        result = run_rounds(call, result, !request->references);
        if (result == MEETING_OPEN && move_to_background(call))
            return;
        if (result == MEETING_OPEN)
            result = run_rounds(call, result, true);
        board_lock(board);
    }
    const char *error;
    colld_status status = conclude(call, result, &error);
    request_end_at_once(request, status, error);
}

bool board_try(colld_request *request, const struct extents *extents, struct queue_entry *entry)
{
    colld_group *group = request->group;
    struct board *board = &group->board;
    if (!is_worth_trying(request, extents, entry))
        return false;
    uint64_t now = clock_now();
    client_watch_daemon(group->client, now);
    if (group->client->dead)
        return false;

    struct board_call call; /* set part by part, so that it is not cleared first */
    call.request = request;
    call.rounds = (struct rounds){.board = board,
                                  .shape = &entry->shape,
                                  .in = extents->in_bytes ? request->in : NULL,
                                  .out = extents->out_bytes ? request->out : NULL};
    call.meeting = (struct meeting){group, &entry->shape, board->made, .now = now};
    call.record = &board->journal->records[board->ended % JOURNAL_RECORDS];
    call.timeout_ms = entry->timeout_ms;
    call.noticed = false;
    rounds_plan(&call.rounds);
    uint64_t bytes = entry->flags & ENTRY_IN_PLACE ? larger(extents->in_bytes, extents->out_bytes)
                                                   : extents->in_bytes + extents->out_bytes;
    *call.record = (struct journal_record){entry->shape, board->made, now, .bytes = (uint32_t)bytes,
                                           .site_bytes = (uint16_t)entry->site_bytes};
    if (entry->site_bytes)
        memcpy(&board->journal->sites[board->ended % JOURNAL_RECORDS], request->site,
               entry->site_bytes);
    set_phase(&call, JOURNAL_POSTED);
    atomic_store_explicit(&board->busy, true, memory_order_relaxed);

    enum meeting_result result = meet(&call);
    if (result == MEETING_OPEN)
        result = meeting_decide(&call.meeting);
    if (result == MEETING_MET) {
        run(&call);
        return true;
    }
    atomic_store_explicit(&board->busy, false, memory_order_relaxed);
    entry->waited_ns = time_waited(&call);
    return false;
}
