#include "daemon/base/fair.h"

static struct fair_item *item_of(struct list *node)
{
    return container_of(node, struct fair_item, node);
}

void fair_init(struct fair_queue *queue)
{
    list_init(&queue->items);
    queue->clock = 0;
}

void fair_push(struct fair_queue *queue, struct fair_item *item, uint64_t cost)
{
    struct list *head = &queue->items;
    struct list *at = head->prev;
    while (at != head && item_of(at)->flow != item->flow)
        at = at->prev;
    item->finish = (at == head ? queue->clock : item_of(at)->finish) + cost / item->weight + 1;
    for (at = at->next; at != head && item_of(at)->finish <= item->finish;)
        at = at->next;
    list_push(at, &item->node);
}

struct fair_item *fair_pop(struct fair_queue *queue)
{
    if (list_empty(&queue->items))
        return NULL;
    struct fair_item *item = item_of(list_pop(&queue->items));
    queue->clock = item->finish;
    return item;
}
