/* Buffers past 2^31 and 2^32 bytes. */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define TILE (7 * MIB) /* no power of two, so that an offset that wraps lands on other data */
#define WINDOW MIB

/* Pages that cost nothing until they are written. */
static char *zeros_new(size_t bytes)
{
    char *buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EXPECT(buffer != MAP_FAILED);
    madvise(buffer, bytes, MADV_HUGEPAGE);
    return buffer;
}

/* Makes all but the end of a buffer show the same TILE bytes again and again. */
static void tile(char *buffer, size_t bytes)
{
    int fd = memfd_create("tile", MFD_CLOEXEC);
    EXPECT(fd >= 0 && ftruncate(fd, TILE) == 0);
    for (size_t at = 0; at + TILE <= bytes; at += TILE)
        EXPECT(mmap(buffer + at, TILE, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
    close(fd);
}

static void run_in_little_memory(const char *layout, void (*run)(struct rank *rank))
{
    struct cluster *cluster = cluster_new(strchr(layout, '1') ? 2 : 1, "");
    struct test_job job = job_start(cluster, (struct job_spec){.layout = layout, .run = run});
    job_wait(&job);
    for (int i = 0; i < cluster->count; i++)
        ck_assert_uint_lt(usage_bytes(cluster->daemons[i].pid, "VmHWM"), 128 * MIB);
    cluster_free(cluster);
}

static void broadcast_two_gib(struct rank *rank)
{
    const size_t bytes = 2 * GIB;
    const struct test_data data = {.type = COLLD_I32};
    char *expected = zeros_new(TILE);
    char *buffer = zeros_new(bytes + 1);
    reference_fill(&data, 0, 0, TILE / 4, expected);
    if (rank->rank == 0) {
        tile(buffer, bytes);
        memcpy(buffer, expected, TILE);
        memcpy(buffer + bytes / TILE * TILE, expected, bytes % TILE);
    }
    buffer[bytes] = (char)rank->rank;
    EXPECT_OK(colld_broadcast(rank->group, buffer, bytes / 4, COLLD_I32, 0, NULL));
    for (size_t at = 0; rank->rank != 0 && at < bytes; at += TILE)
        EXPECT_MSG(memcmp(buffer + at, expected, min_u64(TILE, bytes - at)) == 0,
                   "wrong from byte %zu on", at);
    EXPECT(buffer[bytes] == rank->rank);
}

START_TEST(a_broadcast_of_2_gib_is_exact_to_the_last_element)
{
    run_in_little_memory(_i ? "10" : "00", broadcast_two_gib);
}
END_TEST

/* Only windows at the start, at 2^31 and at 2^32 hold data. The rest of the input is zero, and the
 * rest of the output is tiled. */
static void reduce_over_four_gib(struct rank *rank)
{
    const size_t count = 4 * GIB + WINDOW / 2 + 3;
    const size_t windows[] = {0, 2 * GIB - WINDOW / 2, count - WINDOW};
    const struct test_data data = {.type = COLLD_U8, .op = COLLD_SUM};
    char *in = zeros_new(count);
    char *out = zeros_new(count + 1);
    char *expected = zeros_new(WINDOW);
    for (size_t i = 0; i < COUNT_OF(windows); i++)
        reference_fill(&data, rank->rank, windows[i], WINDOW, in + windows[i]);
    if (rank->rank == 0) {
        tile(out + WINDOW, windows[1] - WINDOW);
        tile(out + windows[1] + WINDOW, windows[2] - windows[1] - WINDOW);
        out[WINDOW] = out[count] = 1;
    }
    EXPECT_OK(colld_reduce(rank->group, in, out, count, COLLD_U8, COLLD_SUM, 0, NULL));
    for (size_t i = 0; rank->rank == 0 && i < COUNT_OF(windows); i++) {
        reference_fill_reduced(&data, rank->size, windows[i], WINDOW, expected);
        EXPECT_MSG(memcmp(out + windows[i], expected, WINDOW) == 0, "window %zu is wrong", i);
    }
    EXPECT(rank->rank != 0 || (out[WINDOW] == 0 && out[count] == 1));
}

START_TEST(a_count_over_2_to_the_32_is_reduced_in_bounded_memory)
{
    run_in_little_memory("10", reduce_over_four_gib);
}
END_TEST

static void use_the_far_end(struct rank *rank)
{
    const size_t count = 100000;
    const struct test_data data = {.type = COLLD_U8, .op = COLLD_SUM};
    char *expected = zeros_new(count);
    char *memory = mapped_memory.alloc(rank, 4 * GIB + 2 * count);
    char *in = memory + 4 * GIB - count / 2;
    char *out = in + count;
    reference_fill(&data, rank->rank, 0, count, in);
    reference_fill_reduced(&data, rank->size, 0, count, expected);
    EXPECT_OK(colld_all_reduce(rank->group, in, out, count, COLLD_U8, COLLD_SUM, NULL));
    EXPECT(memcmp(out, expected, count) == 0);
    mapped_memory.free(memory);
}

START_TEST(mapped_memory_works_beyond_4_gib)
{
    run_in_little_memory("010", use_the_far_end);
}
END_TEST

SUITE(huge)
{
    tcase_add_loop_test(tests, a_broadcast_of_2_gib_is_exact_to_the_last_element, 0, 2);
    tcase_add_test(tests, a_count_over_2_to_the_32_is_reduced_in_bounded_memory);
    tcase_add_test(tests, mapped_memory_works_beyond_4_gib);
}
