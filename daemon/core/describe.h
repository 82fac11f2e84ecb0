/* The parts of the sentences that users read. */
#pragma once

#include "daemon/core/op.h"

/* These start a sentence. */
/* group "train"; group "tp" (train-2) */
void describe_group(struct text *text, const struct group *group);
/* group "train", all_reduce 481:    With kind zero it says "call". */
void describe_op(struct text *text, const struct group *group, unsigned kind, struct op_name name);
/* group "train", all_reduce 481 at train.py:212: */
void describe_call(struct text *text, const struct call *call);
/* group "train", rank 0's send to rank 1 with tag 7 at train.py:212: */
void describe_transfer(struct text *text, const struct group *group, uint32_t rank,
                       const struct shape *shape, uint64_t tag, const char *site);

/* These add to one. */
/* rank 3 (pid 912 on node2); global rank 7, group rank 3 (pid 912 on node2) */
void describe_rank(struct text *text, const struct group *group, uint32_t rank);
/* its last call was broadcast 480 at train.py:200, 31 s ago */
void describe_last_call(struct text *text, const struct member *member);
/* the link from node1 to 10.0.0.2:7471 failed: connection refused */
void describe_link_failure(struct text *text, const struct group *group, uint32_t host,
                           const char *reason);
/* rank 3 (pid 912 on node2) has left the group */
void describe_departure(struct text *text, const struct group *group, uint32_t rank,
                        enum departure how);
