#include "daemon/base/map.h"

#include <stdlib.h>

#include "daemon/base/util.h"

#define FIRST_BUCKETS 16

void map_fini(struct map *map)
{
    free(map->buckets);
    *map = (struct map){0};
}

static void link_node(struct map *map, struct map_node *node)
{
    struct map_node **bucket = &map->buckets[map_bucket(map, node->hash)];
    node->next = *bucket;
    *bucket = node;
}

static size_t bucket_count(const struct map *map)
{
    return map->mask + 1 + map->split;
}

static void add_bucket(struct map *map)
{
    size_t size = map->mask + 1;
    if (!map->split)
        map->buckets = xreserve(map->buckets, &(size_t){size}, 2 * size, sizeof(struct map_node *));
    struct map_node *nodes = map->buckets[map->split];
    map->buckets[map->split] = map->buckets[size + map->split] = NULL;
    if (++map->split == size) {
        map->mask = 2 * size - 1;
        map->split = 0;
    }
    for (struct map_node *next; nodes; nodes = next) {
        next = nodes->next;
        link_node(map, nodes);
    }
}

void map_insert(struct map *map, struct map_node *node, uint64_t hash)
{
    if (!map->buckets)
        *map = (struct map){xcalloc(FIRST_BUCKETS, sizeof(struct map_node *)), FIRST_BUCKETS - 1};
    else if (map->count >= bucket_count(map))
        add_bucket(map);
    node->hash = hash;
    link_node(map, node);
    map->count++;
}

void map_remove(struct map *map, struct map_node *node)
{
    struct map_node **at = &map->buckets[map_bucket(map, node->hash)];
    while (*at != node)
        at = &(*at)->next;
    *at = node->next;
    map->count--;
}

struct map_node *map_next(const struct map *map, const struct map_node *node)
{
    struct map_node *next = node ? node->next : NULL;
    for (size_t i = node ? map_bucket(map, node->hash) + 1 : 0;
         !next && map->count && i < bucket_count(map); i++)
        next = map->buckets[i];
    return next;
}

void map_clear(struct map *map, void (*drop)(struct map_node *node))
{
    for (size_t i = 0; map->count; i++) {
        while (map->buckets[i]) {
            struct map_node *node = map->buckets[i];
            map->buckets[i] = node->next;
            map->count--;
            drop(node);
        }
    }
}
