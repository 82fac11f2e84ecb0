/* An intrusive hash table. Callers supply a well-mixed hash and compare their own keys.
 *
 * It grows by linear hashing, one bucket at a time, so that no insertion takes long. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_node {
    struct map_node *next;
    uint64_t hash;
};

/* Zero is the empty map. */
struct map {
    struct map_node **buckets; /* `mask + 1 + split` of them are in use */
    size_t mask, count;
    size_t split; /* so many of the first go by one more bit of the hash */
};

void map_fini(struct map *map);
void map_insert(struct map *map, struct map_node *node, uint64_t hash);
void map_remove(struct map *map, struct map_node *node);
/* The one after `node`, or with NULL the first, in no particular order. NULL after the last. */
struct map_node *map_next(const struct map *map, const struct map_node *node);
/* Takes out every node and hands it to `drop`. */
void map_clear(struct map *map, void (*drop)(struct map_node *node));

static inline struct map_node *map_match(struct map_node *node, uint64_t hash)
{
    while (node && node->hash != hash)
        node = node->next;
    return node;
}

static inline size_t map_bucket(const struct map *map, uint64_t hash)
{
    size_t bucket = hash & map->mask;
    return bucket < map->split ? hash & (2 * map->mask + 1) : bucket;
}

static inline struct map_node *map_find(const struct map *map, uint64_t hash)
{
    return map->count ? map_match(map->buckets[map_bucket(map, hash)], hash) : NULL;
}

/* Declares `node` and visits each one that has this hash. */
#define map_each_match(node, map, key)                                                             \
    for (struct map_node *node = map_find(map, key); node; node = map_match(node->next, node->hash))
