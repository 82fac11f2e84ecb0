/* What a peer that writes and never reads can make a wire hold. */
#include "daemon/link/wire.h"

#include <string.h>

#include "tests/support/suite.h"

static ssize_t read_a_question(struct wire *wire, const struct iovec *parts, int count)
{
    (void)wire;
    (void)count;
    memcpy(parts->iov_base, &(struct frame_header){FRAME_MESSAGE, 0}, sizeof(struct frame_header));
    return sizeof(struct frame_header);
}

static bool answer_at_length(struct wire *wire, const void *message, size_t bytes)
{
    (void)message;
    (void)bytes;
    static char answer[FRAME_MAX_MESSAGE];
    wire_post(wire, FRAME_MESSAGE, &(struct iovec){answer, sizeof(answer)}, 1);
    return true;
}

START_TEST(unread_answers_are_bounded)
{
    struct wire wire;
    wire_init(&wire, &(struct wire_hooks){read_a_question, .deliver = answer_at_length}, false);
    while (wire_read(&wire) != WIRE_FAILED)
        ck_assert_uint_le(buffer_size(&wire.out.copied), WIRE_BACKLOG_MAX);
    ck_assert_uint_gt(buffer_size(&wire.out.copied), WIRE_BACKLOG_MAX);
    ck_assert(strstr(wire.failure, "does not read"));
    wire_fini(&wire);
}
END_TEST

SUITE(wire)
{
    tcase_add_test(tests, unread_answers_are_bounded);
}
