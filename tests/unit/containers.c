#include <string.h>

#include "daemon/base/buffer.h"
#include "daemon/base/fair.h"
#include "daemon/base/map.h"
#include "daemon/base/task.h"
#include "daemon/base/util.h"
#include "tests/support/suite.h"

START_TEST(a_buffer_keeps_its_bytes_in_order_and_reuses_its_room)
{
    struct buffer buffer = {0};
    uint8_t written = 0;
    uint8_t read = 0;
    bool in_order = true;
    for (uint64_t round = 0; round < 5000; round++) {
        uint8_t block[200];
        size_t bytes = hash_mix(round, 1) % sizeof(block);
        for (size_t i = 0; i < bytes; i++)
            block[i] = written++;
        buffer_append(&buffer, block, bytes);
        bytes = buffer_size(&buffer) - min_u64(buffer_size(&buffer), 1 + hash_mix(round, 2) % 300);
        for (size_t i = 0; i < bytes; i++)
            in_order &= (uint8_t)buffer_data(&buffer)[i] == read++;
        buffer_consume(&buffer, bytes);
    }
    ck_assert(in_order);
    ck_assert_uint_le(buffer.capacity, 2048);
    buffer_fini(&buffer);
}
END_TEST

START_TEST(a_buffer_gives_back_what_a_burst_took)
{
    struct buffer buffer = {0};
    memset(buffer_reserve(&buffer, 4 << 20), 1, 4 << 20);
    buffer.end += 4 << 20;
    buffer_consume(&buffer, 4 << 20);
    ck_assert(buffer.capacity == 0 && buffer_size(&buffer) == 0);
}
END_TEST

static void mark_dropped(struct map_node *node)
{
    node->hash = UINT64_MAX;
}

START_TEST(a_map_finds_every_node_of_a_hash_as_it_grows_and_shrinks)
{
    static struct map_node nodes[900];
    struct map map = {0};
    ck_assert_ptr_null(map_find(&map, 0));
    /* Three nodes to a hash, and many hashes to a bucket. */
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        map_insert(&map, &nodes[i], i / 3 * 64);
    for (size_t i = 1; i < COUNT_OF(nodes); i += 3)
        map_remove(&map, &nodes[i]);
    for (size_t i = 0; i < COUNT_OF(nodes); i += 3) {
        unsigned found = 0;
        map_each_match (node, &map, i / 3 * 64)
            found += 1U << (node - &nodes[i]);
        ck_assert_uint_eq(found, 5);
    }
    ck_assert_ptr_null(map_find(&map, 1));
    map_clear(&map, mark_dropped);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        ck_assert_int_eq(nodes[i].hash == UINT64_MAX, i % 3 != 1);
    ck_assert_uint_eq(map.count, 0);
    map_fini(&map);
}
END_TEST

START_TEST(a_map_grows_by_one_bucket_at_a_time_and_loses_nothing)
{
    static struct map_node nodes[300];
    struct map map = {0};
    for (size_t count = 1; count <= COUNT_OF(nodes); count++) {
        map_insert(&map, &nodes[count - 1], hash_mix(0, count));
        ck_assert_uint_eq(map.mask + 1 + map.split, max_u64(16, count));
        size_t found = 0;
        size_t visited = 0;
        for (size_t i = 0; i < count; i++)
            found += map_find(&map, nodes[i].hash) == &nodes[i];
        for (struct map_node *node = NULL; (node = map_next(&map, node));)
            visited++;
        ck_assert(found == count && visited == count);
    }
    map_fini(&map);
}
END_TEST

START_TEST(a_list_may_lose_the_node_that_is_being_visited)
{
    struct list head;
    struct list nodes[5];
    list_init(&head);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        list_push(&head, &nodes[i]);
    list_each (node, &head)
        if ((node - nodes) % 2 == 0)
            list_remove(node);
    list_remove(&nodes[0]);
    ck_assert_ptr_eq(list_pop(&head), &nodes[1]);
    ck_assert_ptr_eq(list_pop(&head), &nodes[3]);
    ck_assert(list_empty(&head) && list_empty(&nodes[3]));
}
END_TEST

START_TEST(tasks_leave_in_the_order_that_they_came)
{
    struct task_queue queue = {0};
    struct task tasks[2];
    for (int round = 0; round < 2; round++) {
        task_queue_push(&queue, &tasks[round]);
        task_queue_push(&queue, &tasks[1 - round]);
        ck_assert_ptr_eq(task_queue_pop(&queue), &tasks[round]);
        ck_assert_ptr_eq(task_queue_pop(&queue), &tasks[1 - round]);
        ck_assert_ptr_null(task_queue_pop(&queue));
    }
}
END_TEST

START_TEST(busy_flows_are_served_by_weight_and_each_in_order)
{
    static const uint32_t weights[] = {10, 30, 60};
    struct fair_item items[3][4];
    int served[3] = {0};
    struct fair_queue queue;
    fair_init(&queue);
    ck_assert_ptr_null(fair_pop(&queue));
    for (size_t i = 0; i < 12; i++) {
        items[i / 4][i % 4] = (struct fair_item){.flow = i / 4, .weight = weights[i / 4]};
        fair_push(&queue, &items[i / 4][i % 4], 1 << 18);
    }
    for (int i = 0; i < 1000; i++) {
        struct fair_item *item = fair_pop(&queue);
        ck_assert_ptr_eq(item, &items[item->flow][served[item->flow] % 4]);
        served[item->flow]++;
        fair_push(&queue, item, 1 << 18);
    }
    for (size_t flow = 0; flow < 3; flow++)
        ck_assert_double_eq_tol(served[flow], 10.0 * weights[flow], 3);
}
END_TEST

START_TEST(a_hash_depends_on_every_byte_and_on_the_length)
{
    char bytes[19] = {0};
    uint64_t plain = hash_bytes(bytes, sizeof(bytes));
    for (size_t i = 0; i < sizeof(bytes); i++) {
        ck_assert_uint_ne(hash_bytes(bytes, i), plain);
        bytes[i] = 1;
        ck_assert_uint_ne(hash_bytes(bytes, sizeof(bytes)), plain);
        bytes[i] = 0;
    }
}
END_TEST

SUITE(containers)
{
    tcase_add_test(tests, a_buffer_keeps_its_bytes_in_order_and_reuses_its_room);
    tcase_add_test(tests, a_buffer_gives_back_what_a_burst_took);
    tcase_add_test(tests, a_map_finds_every_node_of_a_hash_as_it_grows_and_shrinks);
    tcase_add_test(tests, a_map_grows_by_one_bucket_at_a_time_and_loses_nothing);
    tcase_add_test(tests, a_list_may_lose_the_node_that_is_being_visited);
    tcase_add_test(tests, tasks_leave_in_the_order_that_they_came);
    tcase_add_test(tests, busy_flows_are_served_by_weight_and_each_in_order);
    tcase_add_test(tests, a_hash_depends_on_every_byte_and_on_the_length);
}
