/* Weighted fair queueing: flows that stay busy are served in proportion to their weights, and each
 * flow in its own order. Queues are short, since every flow keeps only a few chunks in flight. */
#pragma once

#include <stdint.h>

#include "daemon/base/list.h"

struct fair_item {
    struct list node;
    uint64_t flow;
    uint32_t weight;
    uint32_t uid;    /* whose flow it is, for the one who serves it */
    uint64_t finish; /* in the queue's virtual time */
};

struct fair_queue {
    struct list items;
    uint64_t clock;
};

void fair_init(struct fair_queue *queue);
/* `item` comes with its flow and weight set. */
void fair_push(struct fair_queue *queue, struct fair_item *item, uint64_t cost);
struct fair_item *fair_pop(struct fair_queue *queue);
