#include "daemon/base/map.h"

#include <stdlib.h>

#include "daemon/base/util.h"

void map_fini(struct map *map)
{
    free(map->buckets);
    *map = (struct map){0};
}

static void link_node(struct map *map, struct map_node *node)
{
    struct map_node **bucket = &map->buckets[node->hash & map->mask];
    node->next = *bucket;
    *bucket = node;
}

static void grow(struct map *map)
{
    struct map_node **old = map->buckets;
    size_t old_size = old ? map->mask + 1 : 0;
    size_t size = old ? old_size * 2 : 16;
    map->buckets = xcalloc(size, sizeof(struct map_node *));
    map->mask = size - 1;
    for (size_t i = 0; i < old_size; i++) {
        while (old[i]) {
            struct map_node *node = old[i];
            old[i] = node->next;
            link_node(map, node);
        }
    }
    free(old);
}

void map_insert(struct map *map, struct map_node *node, uint64_t hash)
{
    if (!map->buckets || map->count > map->mask)
        grow(map);
    node->hash = hash;
    link_node(map, node);
    map->count++;
}

void map_remove(struct map *map, struct map_node *node)
{
    struct map_node **at = &map->buckets[node->hash & map->mask];
    while (*at != node)
        at = &(*at)->next;
    *at = node->next;
    map->count--;
}

struct map_node *map_next(const struct map *map, const struct map_node *node)
{
    struct map_node *next = node ? node->next : NULL;
    for (size_t i = node ? (node->hash & map->mask) + 1 : 0; !next && map->count && i <= map->mask;
         i++)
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
