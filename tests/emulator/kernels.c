/* The GPU kernels' source, run on the emulated driver, against the host's kernels. */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/cuda/kernel_launch.h"
#include "proto/kernels/kernels.h"
#include "proto/shape.h"
#include "tests/emulator/fixture.h"

#define ARENA_BYTES (4U << 20)
#define GUARD 64

static CUmodule module;
static CUdeviceptr arena;
static unsigned char expected[ARENA_BYTES] __attribute__((aligned(64))), got[ARENA_BYTES];

static void open_gpu(void)
{
    fixture_start(false);
    fixture_use(0);
    OK(ModuleLoadData(&module, kernel_image));
    OK(MemAlloc(&arena, ARENA_BYTES));
}

static CUresult launch_on_gpu(struct kernel_launch *launch)
{
    CUfunction function;
    void *parameters[] = {&launch->args};
    OK(ModuleGetFunction(&function, module, kernel_names[launch->kernel]));
    OK(LaunchKernel(function, launch->blocks, 1, 1, KERNEL_BLOCK_THREADS, 1, 1, 0, NULL, parameters,
                    NULL));
    return cuda->CtxSynchronize();
}

/* Runs a pass over `expected` on both, and compares `bytes` of it, with guards and sources. */
static uint64_t compare(struct pass pass, size_t bytes)
{
    struct job_operand on_gpu[KERNEL_OPERANDS_MAX];
    struct kernel_launch launch;
    struct text why;
    OK(MemcpyHtoD(arena, expected, bytes));
    kernel_run_portable(&pass, false);
    for (uint32_t i = 0; i < pass.sources + pass.targets; i++) {
        on_gpu[i] = pass.operands[i];
        on_gpu[i].data = (void *)(arena + ((unsigned char *)on_gpu[i].data - expected));
    }
    pass.operands = on_gpu;
    EXPECT_MSG(kernel_launch_prepare(&launch, &pass, 1, &why), "%s", why.chars);
    EXPECT(launch_on_gpu(&launch) == CUDA_SUCCESS);
    OK(MemcpyDtoH(got, arena, bytes));
    for (size_t i = 0; i < bytes; i++)
        EXPECT_MSG(got[i] == expected[i], "%s op %d, %u to %u, %zu long: byte %zu is %#x, not %#x",
                   type_name(pass.type), pass.op, pass.sources, pass.targets, (size_t)pass.count, i,
                   got[i], expected[i]);
    return launch.args.packets;
}

/* These bytes make zeros of both signs, infinities, NaNs, subnormals and ties. */
static void fill(size_t bytes)
{
    static const unsigned char edges[] = {0, 0, 0, 0x80, 0x7f, 0xff, 0x7c, 0xf0, 0x3f, 1};
    for (size_t i = 0; i < bytes; i += 8) {
        long style = random() % 4;
        for (size_t j = 0; j < 8; j++)
            expected[i + j] = style == 0   ? random()
                              : style == 1 ? edges[random() % sizeof(edges)]
                              : style == 2 ? 0x38 + random() % 10
                                           : (j % 4 == 3) * (random() & 0x80);
    }
}

static uint64_t compare_random_pass(unsigned type, unsigned op, int round)
{
    static const uint64_t counts[] = {1, 15, 16, 17, 1000, 0, 4299, 33};
    struct job_operand operands[8];
    struct pass pass = {.type = type, .op = op, .count = counts[round % 8], .operands = operands};
    pass.sources = op ? 1 + random() % 5 : 1;
    pass.targets = 1 + random() % 3;
    pass.divisor = op == COLLD_AVG && round % 3 ? 1 + random() % (round % 4 ? 7 : 70000) : 0;
    bool narrow = type >= COLLD_F8E4M3 && type <= COLLD_BF16;
    bool wide_targets = narrow && random() % 2;
    size_t skew = random() % 16, at = GUARD;
    for (uint32_t i = 0; i < pass.sources + pass.targets; i++) {
        bool wide = i < pass.sources && op ? narrow && random() % 2 : wide_targets;
        size_t size = wide ? 4 : type_size(type);
        skew = round % 5 == 4 ? (size_t)random() % 16 : skew;
        operands[i] = (struct job_operand){.data = expected + at + skew * size, .wide = wide};
        at += ((pass.count + skew) * size / GUARD + 2) * GUARD;
    }
    if (round % 3 == 1 && operands[pass.sources - 1].wide == wide_targets)
        operands[pass.sources] = operands[pass.sources - 1];
    fill(at);
    return compare(pass, at);
}

START_TEST(every_operator_gives_the_hosts_bits)
{
    open_gpu();
    srandom(_i);
    for (unsigned op = 0; op <= (type_is_float(_i) ? COLLD_AVG : COLLD_BXOR); op++) {
        uint64_t packets = 0;
        for (int round = 0; round < 24; round++)
            packets += compare_random_pass(_i, op, round);
        ck_assert_uint_gt(packets, 0);
    }
}
END_TEST

/* Every pair of 8-bit codes; every 16-bit code; and f32 at and beside the ties. */
START_TEST(narrow_floats_round_as_on_the_host)
{
    const size_t codes = 65536, size = type_size(_i);
    struct job_operand operands[] = {
        {expected}, {expected + codes * size}, {expected + 2 * codes * size}};
    open_gpu();
    for (unsigned op = COLLD_SUM; op <= COLLD_MAX; op++) {
        for (size_t i = 0; i < codes; i++) {
            uint16_t pair[] = {i, size == 1 ? i >> 8 : i * 40503};
            memcpy(expected + i * size, &pair[0], size);
            memcpy(expected + (codes + i) * size, &pair[1], size);
        }
        compare((struct pass){_i, op, 0, 2, 1, codes, operands}, 3 * codes * size);
    }
    static const uint32_t low_halves[] = {0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x8000, 0xffff};
    struct job_operand rounding[] = {{expected, .wide = true}, {expected + 8 * codes * 4}};
    for (size_t i = 0; i < 8 * codes; i++)
        memcpy(expected + 4 * i, &(uint32_t){i / 8 << 16 | low_halves[i % 8]}, 4);
    compare((struct pass){_i, COLLD_SUM, 0, 1, 1, 8 * codes, rounding}, 8 * codes * (4 + size));
}
END_TEST

START_TEST(a_launch_takes_as_many_operands_as_it_says)
{
    struct job_operand operands[KERNEL_OPERANDS_MAX + 1];
    struct pass pass = {COLLD_BF16, COLLD_SUM, 0, 200, KERNEL_OPERANDS_MAX - 200, 21, operands};
    struct kernel_launch launch;
    struct text why;
    const size_t bytes = (size_t)128 * KERNEL_OPERANDS_MAX;
    for (size_t i = 0; i <= KERNEL_OPERANDS_MAX; i++)
        operands[i] = (struct job_operand){expected + 128 * i, .wide = i < 200 && i % 3};
    open_gpu();
    for (size_t i = 0; i < bytes; i++)
        expected[i] = 0x3e + random() % 3;
    compare(pass, bytes);
    pass.targets++;
    ck_assert(!kernel_launch_prepare(&launch, &pass, 1, &why));
    ck_assert_str_eq(why.chars, "a GPU kernel takes 256 buffers, and this step has 257");
}
END_TEST

START_TEST(a_misaligned_element_is_refused_but_may_be_copied)
{
    struct job_operand operands[] = {{expected}, {expected + 1026}};
    struct pass pass = {COLLD_F32, COLLD_SUM, 0, 1, 1, 100, operands};
    struct kernel_launch launch;
    struct text why;
    ck_assert(!kernel_launch_prepare(&launch, &pass, 1, &why));
    ck_assert_str_eq(why.chars, "a GPU buffer of f32 is not aligned to 4 bytes");
    pass.op = 0;
    open_gpu();
    fill(2048);
    compare(pass, 2048);
}
END_TEST

START_TEST(a_bad_launch_poisons_the_process)
{
    struct kernel_launch launch;
    struct text why;
    open_gpu();
    struct job_operand operands[] = {{(void *)arena}, {(void *)(arena + ARENA_BYTES - 256)}};
    struct pass pass = {COLLD_F32, COLLD_SUM, 0, 1, 1, 64, operands};
    ck_assert(kernel_launch_prepare(&launch, &pass, 1, &why));
    ck_assert_int_eq(launch_on_gpu(&launch), CUDA_SUCCESS);
    fixture_hush();
    launch.args.addresses[_i] += _i ? 16 : 4;
    CUresult wanted = _i ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS;
    ck_assert_int_eq(launch_on_gpu(&launch), wanted);
    ck_assert_int_eq(cuda->MemAlloc(&arena, 1), wanted);
}
END_TEST

SUITE(cuda_kernels)
{
    tcase_add_loop_test(tests, every_operator_gives_the_hosts_bits, COLLD_BOOL, COLLD_F64 + 1);
    tcase_add_loop_test(tests, narrow_floats_round_as_on_the_host, COLLD_F8E4M3, COLLD_BF16 + 1);
    tcase_add_test(tests, a_launch_takes_as_many_operands_as_it_says);
    tcase_add_test(tests, a_misaligned_element_is_refused_but_may_be_copied);
    tcase_add_loop_test(tests, a_bad_launch_poisons_the_process, 0, 2);
}
