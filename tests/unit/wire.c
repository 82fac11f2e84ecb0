/* Wires on their own: two that are cut at every byte, and one with a peer that misbehaves. */
#include "daemon/link/wire.h"
#include "daemon/link/handover.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "tests/support/suite.h"

#define CHUNKS 4
#define CHUNK_MAX 90

struct end {
    struct wire wire;
    struct end *other;
    struct buffer pipe;     /* written by the other end, and not yet read */
    struct buffer messages; /* that it has got */
    uint64_t read_until;    /* the offset at which its connection is cut */
    bool needed;
    struct transfer sends[CHUNKS], receives[CHUNKS];
    uint8_t sent[CHUNKS][CHUNK_MAX], received[CHUNKS][CHUNK_MAX];
    int unfinished;
};

static struct end *end_of(struct wire *wire)
{
    return container_of(wire, struct end, wire);
}

static ssize_t read_pipe(struct wire *wire, const struct iovec *parts, int count)
{
    struct end *end = end_of(wire);
    size_t room = min_u64(buffer_size(&end->pipe), end->read_until - wire->received);
    size_t total = 0;
    for (int i = 0; i < count && total < room; i++) {
        size_t bytes = min_u64(parts[i].iov_len, room - total);
        memcpy(parts[i].iov_base, buffer_data(&end->pipe), bytes);
        buffer_consume(&end->pipe, bytes);
        total += bytes;
    }
    return wire->received == end->read_until ? -1 : (ssize_t)total;
}

/* Takes a few bytes at a time. */
static ssize_t write_pipe(struct wire *wire, const struct iovec *parts, int count)
{
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        size_t bytes = min_u64(parts[i].iov_len, 61 - total);
        buffer_append(&end_of(wire)->other->pipe, parts[i].iov_base, bytes);
        total += bytes;
    }
    return (ssize_t)total;
}

static bool collect(struct wire *wire, const void *message, size_t bytes)
{
    buffer_append(&end_of(wire)->messages, message, bytes);
    return true;
}

/* A send's memory is its owner's again. */
static void finished(struct wire *wire, struct transfer *transfer)
{
    ck_assert_ptr_null(transfer->error);
    if (transfer->sends)
        memset(transfer->data, 0xee, transfer->tag.bytes);
    end_of(wire)->unfinished--;
}

static bool is_needed(struct wire *wire)
{
    return end_of(wire)->needed;
}

static struct end *pair_new(bool carries_chunks, size_t copy_limit)
{
    static const struct wire_hooks hooks = {read_pipe, write_pipe, collect, finished, is_needed};
    struct end *ends = xcalloc(2, sizeof(*ends));
    for (int i = 0; i < 2; i++) {
        wire_init(&ends[i].wire, &hooks, carries_chunks);
        ends[i].wire.resumes = true;
        ends[i].wire.copy_limit = copy_limit;
        ends[i].other = &ends[1 - i];
        ends[i].read_until = UINT64_MAX;
    }
    return ends;
}

static void pair_free(struct end *ends)
{
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(ends[i].unfinished, 0);
        wire_fini(&ends[i].wire);
        buffer_fini(&ends[i].pipe);
        buffer_fini(&ends[i].messages);
    }
    free(ends);
}

/* Moves bytes until both are done, or one is not fine. Returns what happened to that one. */
static enum wire_result pump(struct end *ends)
{
    for (bool busy = true; busy;) {
        busy = false;
        for (struct end *end = ends; end < ends + 2; end++) {
            busy |= wire_has_output(&end->wire) || buffer_size(&end->pipe);
            ck_assert_int_lt(wire_write(&end->wire), WIRE_CUT);
            enum wire_result result = wire_read(&end->wire);
            if (result >= WIRE_CUT)
                return result;
        }
    }
    return WIRE_IDLE;
}

static void reconnect(struct end *ends)
{
    for (struct end *end = ends; end < ends + 2; end++) {
        buffer_consume(&end->pipe, buffer_size(&end->pipe));
        end->read_until = UINT64_MAX;
        ck_assert(wire_resume(&end->wire, end->other->wire.received));
    }
}

static uint8_t chunk_byte(int from, int chunk, uint32_t at)
{
    return (uint8_t)(from * 101 + chunk * 37 + at);
}

static void start_chunks(struct end *end, int index)
{
    for (int i = 0; i < CHUNKS; i++) {
        struct frame_tag tag = {1, (uint64_t)i % 2, (uint64_t)i, 0, CHUNK_MAX / (1U + i % 3)};
        for (uint32_t at = 0; at < tag.bytes; at++)
            end->sent[i][at] = chunk_byte(index, i, at);
        end->sends[i] = (struct transfer){
            .tag = tag, .data = end->sent[i], .sends = true, .share = {.weight = 1}};
        end->receives[i] = (struct transfer){.tag = tag, .data = end->received[i]};
        end->unfinished += 2;
        wire_transfer(&end->wire, &end->sends[i]);
        wire_transfer(&end->wire, &end->receives[i]);
    }
}

enum aftermath { RESUME, CUT_AGAIN_AND_AGAIN, CANCEL_HALF, AFTERMATHS };

/* Returns whether the exchange got as far as the cut. */
static bool exchange_with_cut(struct end *ends, uint64_t offset, enum aftermath aftermath)
{
    ends[1].read_until = offset;
    enum wire_result result = pump(ends);
    bool was_cut = result == WIRE_CUT;
    for (int i = 0; aftermath == CANCEL_HALF && i < 2; i++)
        wire_cancel(&ends[i].wire, 1, 1);
    for (int cuts = 0; cuts == 0 || result == WIRE_CUT; cuts++) {
        reconnect(ends);
        if (aftermath == CUT_AGAIN_AND_AGAIN)
            ends[cuts % 2].read_until = ends[cuts % 2].wire.received + 1 + offset % 7;
        result = pump(ends);
    }
    ck_assert_int_eq(result, WIRE_IDLE);
    return was_cut;
}

START_TEST(chunks_arrive_whole_wherever_the_stream_is_cut)
{
    static const size_t copy_limits[] = {0, CHUNK_MAX / 2, CHUNK_MAX};
    enum aftermath aftermath = _i % AFTERMATHS;
    uint64_t offset = 0;
    for (bool was_cut = true; was_cut; offset++) {
        struct end *ends = pair_new(true, copy_limits[_i / AFTERMATHS]);
        start_chunks(&ends[0], 0);
        start_chunks(&ends[1], 1);
        was_cut = exchange_with_cut(ends, offset, aftermath);
        for (int to = 0; to < 2; to++)
            for (int i = 0; i < CHUNKS; i += aftermath == CANCEL_HALF ? 2 : 1)
                for (uint32_t at = 0; at < ends[to].receives[i].tag.bytes; at++)
                    if (ends[to].received[i][at] != chunk_byte(1 - to, i, at))
                        ck_abort_msg("a cut at %lu spoilt byte %u of chunk %d", offset, at, i);
        pair_free(ends);
    }
    ck_assert_uint_gt(offset, 500);
}
END_TEST

static void say(struct end *end, const char *words)
{
    wire_post(&end->wire, FRAME_MESSAGE, &(struct iovec){(void *)words, strlen(words)}, 1);
}

static void expect_heard(struct end *end, const char *words)
{
    buffer_append(&end->messages, "", 1);
    ck_assert_str_eq(buffer_data(&end->messages), words);
}

START_TEST(messages_arrive_once_and_in_order_wherever_the_stream_is_cut)
{
    uint64_t offset = 0;
    for (bool was_cut = true; was_cut; offset++) {
        struct end *ends = pair_new(false, 0);
        for (int i = 0; i < 2; i++) {
            say(&ends[i], "one ");
            wire_ping(&ends[i].wire);
            say(&ends[i], "two ");
            wire_announce_pause(&ends[i].wire, 7);
            say(&ends[i], "and then a longer one than any write takes at a time");
        }
        was_cut = exchange_with_cut(ends, offset, _i);
        for (int i = 0; i < 2; i++) {
            expect_heard(&ends[i], "one two and then a longer one than any write takes at a time");
            ck_assert(ends[i].wire.heard_pause && ends[i].wire.pause_ms == 7);
        }
        pair_free(ends);
    }
    ck_assert_uint_gt(offset, 100);
}
END_TEST

static void post_numbered(struct end *end, uint64_t group, uint32_t number)
{
    struct message_header header = {group, .from = number};
    outbox_post(&end->wire, &(struct iovec){&header, sizeof(header)}, 1);
}

/* A goodbye must not overtake what waits in the outbox. */
START_TEST(a_flood_of_messages_holds_another_group_up_for_two_batches_at_most)
{
    enum { FLOOD = 10000, FLOODER = 1, STEADY = 2 };
    struct end *ends = pair_new(false, 0);
    for (uint32_t i = 0; i < FLOOD; i++)
        post_numbered(ends, FLOODER, i);
    post_numbered(ends, STEADY, 0);
    if (_i)
        wire_say_goodbye(&ends->wire);
    ck_assert_int_eq(pump(ends), _i ? WIRE_FAILED : WIRE_IDLE);
    const struct message_header *heard = (void *)buffer_data(&ends[1].messages);
    ck_assert_uint_eq(buffer_size(&ends[1].messages), (FLOOD + 1) * sizeof(*heard));
    uint32_t flooded = 0;
    for (uint32_t i = 0; i <= FLOOD; i++) {
        if (heard[i].group == STEADY)
            ck_assert_uint_le(i, 2 * ends->wire.outbox.batch_limit + 1);
        else
            ck_assert_uint_eq(heard[i].from, flooded++);
    }
    ck_assert_uint_eq(flooded, FLOOD);
    pair_free(ends);
}
END_TEST

START_TEST(a_message_is_answered_by_no_write_of_its_own)
{
    struct end *ends = pair_new(false, 0);
    say(&ends[0], "small");
    pump(ends);
    ck_assert_uint_eq(ends[1].wire.out.end, 0);
    pair_free(ends);
}
END_TEST

static void hand_over(struct wire *wire)
{
    struct saving saving = {0};
    const struct wire old = *wire;
    Handover__Wire *saved = wire_save(&saving, wire);
    size_t bytes = handover__wire__get_packed_size(saved);
    uint8_t *packed = xcalloc(1, bytes);
    handover__wire__pack(saved, packed);
    arena_fini(&saving.arena);
    wire_fini(wire);
    wire_init(wire, old.hooks, old.carries_chunks);
    saved = handover__wire__unpack(NULL, bytes, packed);
    wire_restore(wire, saved);
    handover__wire__free_unpacked(saved, NULL);
    free(packed);
}

START_TEST(what_follows_a_question_to_close_goes_on_the_next_link)
{
    struct end *ends = pair_new(false, 0);
    say(&ends[1], "before");
    pump(ends);
    ck_assert(wire_is_idle(&ends[0].wire));
    wire_ask_to_close(&ends[0].wire);
    wire_ping(&ends[0].wire);
    say(&ends[0], "after");
    if (_i)
        hand_over(&ends[0].wire);
    ck_assert(pump(ends) == WIRE_FAILED && ends[1].wire.closed);
    wire_write(&ends[1].wire);
    ck_assert(wire_read(&ends[0].wire) == WIRE_FAILED && ends[0].wire.closed);

    wire_restart(&ends[0].wire);
    ck_assert(!wire_is_idle(&ends[0].wire));
    wire_fini(&ends[1].wire);
    wire_init(&ends[1].wire, ends[0].wire.hooks, false);
    ends[1].wire.resumes = true;
    reconnect(ends);
    ck_assert_int_eq(pump(ends), WIRE_IDLE);
    expect_heard(&ends[1], "after");
    pair_free(ends);
}
END_TEST

START_TEST(a_peer_that_has_a_use_for_the_link_keeps_it_open)
{
    struct end *ends = pair_new(_i == 2, 0);
    wire_ask_to_close(&ends[0].wire);
    if (_i == 0)
        ends[1].needed = true;
    else if (_i == 1)
        say(&ends[1], "crossing");
    else
        start_chunks(&ends[1], 1);
    ck_assert_int_eq(pump(ends), WIRE_IDLE);
    ck_assert(!ends[0].wire.asking);
    if (_i == 2)
        start_chunks(&ends[0], 0);
    ck_assert_int_eq(pump(ends), WIRE_IDLE);
    pair_free(ends);
}
END_TEST

/* Closing it would lose the transfer, whose call would then never end. */
START_TEST(a_wire_that_holds_a_chunk_is_not_idle)
{
    struct end *ends = pair_new(true, 0);
    struct wire *wire = &ends[0].wire;
    struct transfer send = {
        .tag.bytes = CHUNK_MAX, .data = ends[0].sent[0], .sends = true, .share.weight = 1};
    ends[0].unfinished++;
    ck_assert(wire_accept_credit(wire, &send.tag));
    wire_transfer(wire, &send);
    ck_assert_int_eq(wire_write(wire), WIRE_BLOCKED);
    ends[1].wire.received = wire->out.end;
    wire_ping(&ends[1].wire);
    ck_assert_int_eq(wire_write(&ends[1].wire), WIRE_IDLE);
    ck_assert_int_eq(wire_read(wire), WIRE_IDLE);
    ck_assert_int_eq(ends[0].unfinished, 1);
    ck_assert(!wire_is_idle(wire));
    while (wire_has_output(wire))
        ck_assert_int_lt(wire_write(wire), WIRE_CUT);
    ck_assert(wire_is_idle(wire));
    pair_free(ends);
}
END_TEST

START_TEST(offsets_that_were_never_written_are_refused)
{
    struct end *ends = pair_new(false, 0);
    ends[0].wire.received = 1;
    wire_ping(&ends[0].wire);
    ck_assert_int_eq(pump(ends), WIRE_FAILED);
    ck_assert(!wire_resume(&ends[1].wire, 1));
    pair_free(ends);
}
END_TEST

static ssize_t read_a_question(struct wire *wire, const struct iovec *parts, int count)
{
    (void)wire;
    (void)count;
    memcpy(parts->iov_base, &(struct frame_header){FRAME_MESSAGE, 0}, sizeof(struct frame_header));
    return sizeof(struct frame_header);
}

static ssize_t swallow(struct wire *wire, const struct iovec *parts, int count)
{
    (void)wire;
    (void)count;
    return (ssize_t)parts->iov_len;
}

static bool answer_at_length(struct wire *wire, const void *message, size_t bytes)
{
    (void)message;
    (void)bytes;
    static char answer[FRAME_MAX_MESSAGE];
    wire_post(wire, FRAME_MESSAGE, &(struct iovec){answer, sizeof(answer)}, 1);
    return true;
}

START_TEST(answers_that_are_unread_or_unacknowledged_are_bounded)
{
    struct wire wire;
    wire_init(&wire, &(struct wire_hooks){read_a_question, swallow, answer_at_length}, false);
    wire.resumes = true;
    while (_i ? answer_at_length(&wire, NULL, 0) && wire_write(&wire) != WIRE_FAILED
              : wire_read(&wire) != WIRE_FAILED)
        ck_assert_uint_le(buffer_size(&wire.out.copied), WIRE_BACKLOG_MAX);
    ck_assert_uint_gt(buffer_size(&wire.out.copied), WIRE_BACKLOG_MAX);
    ck_assert(strstr(wire.failure, _i ? "does not acknowledge" : "does not read"));
    wire_fini(&wire);
}
END_TEST

/* The ranks here are charged for it, and other groups need the link. */
START_TEST(a_backlog_that_the_peer_has_not_caused_fails_nothing)
{
    struct wire wire;
    wire_init(&wire, &(struct wire_hooks){read_a_question, swallow, answer_at_length}, false);
    while (buffer_size(&wire.out.copied) <= WIRE_BACKLOG_MAX)
        answer_at_length(&wire, NULL, 0);
    size_t backlog = buffer_size(&wire.out.copied);
    ck_assert_int_ne(wire_read(&wire), WIRE_FAILED);
    ck_assert_uint_gt(buffer_size(&wire.out.copied), backlog);
    wire_fini(&wire);
}
END_TEST

SUITE(wire)
{
    tcase_add_loop_test(tests, chunks_arrive_whole_wherever_the_stream_is_cut, 0, 3 * AFTERMATHS);
    tcase_add_loop_test(tests, messages_arrive_once_and_in_order_wherever_the_stream_is_cut, 0, 2);
    tcase_add_loop_test(tests, a_flood_of_messages_holds_another_group_up_for_two_batches_at_most,
                        0, 2);
    tcase_add_test(tests, a_message_is_answered_by_no_write_of_its_own);
    tcase_add_loop_test(tests, what_follows_a_question_to_close_goes_on_the_next_link, 0, 2);
    tcase_add_loop_test(tests, a_peer_that_has_a_use_for_the_link_keeps_it_open, 0, 3);
    tcase_add_test(tests, a_wire_that_holds_a_chunk_is_not_idle);
    tcase_add_test(tests, offsets_that_were_never_written_are_refused);
    tcase_add_loop_test(tests, answers_that_are_unread_or_unacknowledged_are_bounded, 0, 2);
    tcase_add_test(tests, a_backlog_that_the_peer_has_not_caused_fails_nothing);
}
