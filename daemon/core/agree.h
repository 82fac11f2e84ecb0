/* The agreement: hosts compare an operation's shape in the stages of overlay.h. The pattern depends
 * on the group alone, so calls that differ still meet. A small payload rides along. */
#pragma once

#include "daemon/core/op.h"

/* A MESSAGE_AGREE, taken apart. One that has to wait owns what it points to. */
struct stage_input {
    struct message_agree fields;
    struct site site;
    const char *counts, *payload;
};

/* For a matched operation. Makes room for the payload, if it has one. */
void agree_begin(struct op *op, bool with_payload);
/* Goes as far as the messages in hand allow. Returns true once the operation is agreed. */
bool agree_advance(struct op *op);
/* How far it has come: two for each stage that is past, and one for having begun the next. */
static inline uint32_t agree_position(const struct op *op)
{
    return 2 * op->agreement.stage + op->agreement.sent;
}
void agree_fini(struct op *op);
/* Equal on two hosts only for the same operation with the same shape and plan. */
uint64_t agree_digest(const struct op *op);

/* Each returns false if the message is malformed. `*moved` is set to what may advance now. */
bool agree_receive(struct group *group, uint32_t from, struct reader *reader, struct op **moved);
bool agree_on_counts(struct group *group, uint32_t from, struct reader *reader);

/* A copy for the inbox. The payload follows the counts. */
struct stage_input *agree_keep_input(struct op *op, const struct stage_input *input,
                                     size_t counts_bytes);

struct message_name message_name_of(struct op_name name);
/* Takes the key that follows a message. */
bool read_op_name(struct reader *reader, struct message_name wire, struct op_name *name);
