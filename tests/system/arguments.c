/* A bad argument is refused at once, in words, and leaves the group as it was. */
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"

#define REFUSED(call, status, words) (EXPECT_STATUS(call, status), EXPECT_ERROR_HAS(words))
#define INVALID(call, words) REFUSED(call, COLLD_ERR_INVALID, words)

static float in[64], out[64];

static void bad_elements(const struct rank *rank)
{
    colld_group *group = rank->group;
    INVALID(colld_all_reduce(group, in, out, 1, 0, COLLD_SUM, NULL), "type 0");
    INVALID(colld_all_reduce(group, in, out, 1, 99, COLLD_SUM, NULL), "type 99");
    INVALID(colld_all_reduce(group, in, out, 1, 256 + COLLD_F32, COLLD_SUM, NULL), "type");
    INVALID(colld_all_reduce(group, in, out, 1, COLLD_F32, 0, NULL), "op 0");
    INVALID(colld_all_reduce(group, in, out, 1, COLLD_F32, 256 + COLLD_SUM, NULL), "op");
    for (colld_type type = COLLD_BOOL; type <= COLLD_F64; type++) {
        for (colld_op op = COLLD_SUM; op <= COLLD_BXOR; op++) {
            if (reference_defines(type, op))
                continue;
            INVALID(colld_all_reduce(group, in, out, 1, type, op, NULL), op_name(op));
            EXPECT_ERROR_HAS(type_name(type));
        }
    }
}

static void bad_ranks(const struct rank *rank)
{
    colld_group *group = rank->group;
    INVALID(colld_broadcast(group, in, 1, COLLD_F32, 2, NULL), "root 2");
    INVALID(colld_reduce(group, in, out, 1, COLLD_F32, COLLD_SUM, -1, NULL), "root -1");
    INVALID(colld_gather(group, in, out, 1, COLLD_F32, 2, NULL), "root 2");
    INVALID(colld_scatter(group, in, out, 1, COLLD_F32, 2, NULL), "root 2");
    INVALID(colld_send(group, in, 1, COLLD_F32, COLLD_ANY_RANK, 0, NULL), "rank -1");
    INVALID(colld_recv(group, out, 1, COLLD_F32, -2, 0, NULL), "rank -2");
    INVALID(colld_recv(group, out, 1, COLLD_F32, 2, 0, NULL), "rank 2");
}

static void bad_buffers(const struct rank *rank)
{
    colld_group *group = rank->group;
    const size_t ones[] = {1, 1};
    void *mapped;
    INVALID(colld_all_reduce(group, NULL, out, 1, COLLD_F32, COLLD_SUM, NULL), "input is NULL");
    INVALID(colld_all_gather(group, in, NULL, 1, COLLD_F32, NULL), "output is NULL");
    INVALID(colld_all_reduce(group, in, in + 1, 2, COLLD_F32, COLLD_SUM, NULL), "overlap");
    INVALID(colld_all_gather(group, in + 2, in, 2, COLLD_F32, NULL), "overlap");
    INVALID(colld_reduce_scatter(group, in, in + 1, 2, COLLD_F32, COLLD_SUM, NULL), "overlap");
    INVALID(colld_all_gather_v(group, in, out, NULL, COLLD_F32, NULL), "counts");
    INVALID(colld_all_to_all_v(group, in, ones, out, NULL, COLLD_F32, NULL), "counts");
    INVALID(colld_all_to_all_v(group, in, ones, in, (size_t[]){1, 2}, COLLD_F32, NULL), "equal");
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 4096, &mapped));
    INVALID(colld_broadcast(group, (float *)mapped + 1, 1024, COLLD_F32, 0, NULL), "past the end");
    INVALID(colld_free((char *)mapped + 1), "colld_alloc");
    EXPECT_OK(colld_free(mapped));
    INVALID(colld_free(in), "colld_alloc");
}

static void bad_sizes(const struct rank *rank)
{
    colld_group *group = rank->group;
    const size_t wrapping[] = {SIZE_MAX, 2};
    const size_t ones[] = {1, 1};
    INVALID(colld_all_reduce(group, in, in, SIZE_MAX, COLLD_U8, COLLD_SUM, NULL), "too large");
    INVALID(colld_broadcast(group, in, ((size_t)1 << 62) + 1, COLLD_F32, 0, NULL), "too large");
    INVALID(colld_all_gather(group, in, out, ((size_t)1 << 63) + 1, COLLD_U8, NULL), "too large");
    INVALID(colld_all_gather_v(group, in, out, wrapping, COLLD_U8, NULL), "too large");
    INVALID(colld_all_to_all_v(group, in, ones, out, wrapping, COLLD_U8, NULL), "too large");
    INVALID(colld_send(group, in, (size_t)1 << 61, COLLD_F64, 1, 0, NULL), "too large");
}

static void bad_options(const struct rank *rank)
{
    colld_group *group = rank->group;
    char key[257] = "";
    colld_request *request = (colld_request *)in;
    memset(key, 'k', 256);
    INVALID(colld_barrier(group, &(colld_call){.key = key}), "255 bytes");
    INVALID(colld_barrier(group, &(colld_call){.channels = 17}), "channels is 17");
    INVALID(colld_barrier(group, &(colld_call){.channels = -1}), "channels is -1");
    INVALID(colld_barrier(group, &(colld_call){.flags = 1U << 30}), "flags");
    INVALID(colld_barrier(group, &(colld_call){.reserved[5] = 1}), "reserved");
    INVALID(colld_barrier(group, &(colld_call){.algorithm = "star", .request = &request}), "star");
    EXPECT(!request);
    INVALID(colld_send(group, in, 1, COLLD_F32, 1, 0, &(colld_call){.key = "k"}), "no key");
    REFUSED(colld_all_to_all(group, in, out, 1, COLLD_F32, &(colld_call){.algorithm = "ring"}),
            COLLD_ERR_UNSUPPORTED, "these can: direct doubling");
    REFUSED(colld_all_reduce(group, in, in, 1 << 20, COLLD_F32, COLLD_SUM,
                             &(colld_call){.algorithm = "doubling"}),
            COLLD_ERR_UNSUPPORTED, "at most 262144 bytes");
}

static void bad_joins(const struct rank *rank)
{
    colld_client *client = rank->client;
    colld_group *group = rank->group;
    char name[257] = "";
    memset(name, 'n', 256);
    INVALID(colld_join(client, NULL, 0, 1, NULL, &group), "name");
    EXPECT(!group);
    INVALID(colld_join(client, "", 0, 1, NULL, &group), "name");
    INVALID(colld_join(client, name, 0, 1, NULL, &group), "255 bytes");
    INVALID(colld_join(client, "g", 1, 1, NULL, &group), "rank 1");
    INVALID(colld_join(client, "g", -1, 1, NULL, &group), "rank -1");
    INVALID(colld_join(client, "g", 0, 0, NULL, &group), "size 0");
    REFUSED(colld_join(client, "g", 0, 65537, NULL, &group), COLLD_ERR_LIMIT, "65536");
    INVALID(colld_join(client, "g", 0, 1, &(colld_join_options){.weight = 101}, &group), "weight");
    INVALID(colld_join(client, "g", 0, 1, &(colld_join_options){.flags = 64}, &group), "flags");
    INVALID(colld_split(rank->group, 0, 0, &(colld_join_options){.reserved[0] = 1}, &group),
            "reserved");
}

static void null_handles(const struct rank *rank)
{
    colld_group *group;
    void *memory;
    INVALID(colld_connect(rank->cluster->daemons[0].socket, NULL), "NULL");
    INVALID(colld_join(NULL, "g", 0, 1, NULL, &group), "NULL");
    INVALID(colld_join(rank->client, "g", 0, 1, NULL, NULL), "NULL");
    INVALID(colld_split(NULL, 0, 0, NULL, &group), "NULL");
    INVALID(colld_alloc(NULL, COLLD_HOST, 1, &memory), "NULL");
    INVALID(colld_alloc(rank->client, COLLD_HOST, 1, NULL), "NULL");
    INVALID(colld_barrier(NULL, NULL), "NULL");
    INVALID(colld_abort(NULL, "why"), "NULL");
    INVALID(colld_wait(NULL, 0), "NULL");
    EXPECT(colld_rank(NULL) == -1 && colld_size(NULL) == -1 && colld_parent_rank(NULL, 0) == -1);
    EXPECT_OK(colld_free(NULL));
    colld_release(NULL);
    colld_disconnect(NULL);
}

static void (*const mistakes[])(const struct rank *rank) = {
    bad_elements, bad_ranks, bad_buffers, bad_sizes, bad_options, bad_joins, null_handles};

static void err_and_carry_on(struct rank *rank)
{
    if (rank->rank == 0)
        mistakes[*(int *)rank->argument](rank);
    checked_call_run(
        rank, &(struct checked_call){
                  .kind = CALL_ALL_REDUCE, .type = COLLD_F32, .op = COLLD_SUM, .count = 100});
}

START_TEST(a_refused_call_says_why_and_changes_nothing)
{
    run_job("", (struct job_spec){.layout = "00", .run = err_and_carry_on, .argument = &_i});
}
END_TEST

SUITE(arguments)
{
    tcase_add_loop_test(tests, a_refused_call_says_why_and_changes_nothing, 0,
                        sizeof(mistakes) / sizeof(mistakes[0]));
}
