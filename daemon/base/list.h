/* Intrusive circular lists. A node that is in no list points to itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define container_of(ptr, type, field) ((type *)(void *)((char *)(ptr)-offsetof(type, field)))

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *list)
{
    list->next = list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

/* Puts `node` before `list`: at the back, when `list` is a head. */
static inline void list_push(struct list *list, struct list *node)
{
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    list_init(node);
}

static inline struct list *list_pop(struct list *list)
{
    struct list *node = list->next;
    list->next = node->next;
    node->next->prev = list;
    list_init(node);
    return node;
}

#define list_first(list, type, field) container_of((list)->next, type, field)
#define list_take(list, type, field) container_of(list_pop(list), type, field)

/* Declares `node` and visits each one. The body may remove `node`, and no other. */
#define list_each(node, head)                                                                      \
    for (struct list *node = (head)->next, *node##_next = node->next; node != (head);              \
         node = node##_next, node##_next = node->next)
