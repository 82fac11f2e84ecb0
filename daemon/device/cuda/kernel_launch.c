#include "daemon/device/cuda/kernel_launch.h"

#include <string.h>

#include "proto/shape.h"

/* As many as any GPU holds at once. Threads loop over the rest. */
#define BLOCKS_PER_MULTIPROCESSOR 8

__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        ".globl kernel_image\n"
        ".type kernel_image, %object\n"
        "kernel_image: .incbin \"kernels.fatbin\"\n"
        ".size kernel_image, . - kernel_image\n"
        ".popsection");

#define NAME(name, index) [index] = #name,
const char *const kernel_names[KERNEL_COUNT] = {EACH_KERNEL(NAME)};

static unsigned operand_size(const struct kernel_args *args, uint32_t operand, unsigned size)
{
    return args->wide[operand / 32] >> operand % 32 & 1 ? sizeof(float) : size;
}

/* The first operand that is not aligned at element `at`, to a packet or else to an element. */
static int first_unaligned(const struct kernel_args *args, unsigned size, uint64_t at, bool packet)
{
    for (uint32_t i = 0; i < args->sources + args->targets; i++) {
        unsigned step = operand_size(args, i, size);
        if ((args->addresses[i] + at * step) % (packet ? KERNEL_PACKET_BYTES : step))
            return (int)i;
    }
    return -1;
}

static void find_packets(struct kernel_args *args, unsigned size)
{
    unsigned lanes = KERNEL_PACKET_BYTES / size;
    args->head = args->packets = 0;
    for (unsigned head = 0; head < lanes && head < args->count; head++) {
        if (first_unaligned(args, size, head, true) < 0) {
            args->head = head;
            args->packets = (args->count - head) / lanes;
            return;
        }
    }
}

static unsigned count_blocks(const struct kernel_args *args, unsigned multiprocessors)
{
    uint64_t threads = args->packets ? args->packets : args->count;
    uint64_t blocks = (threads + KERNEL_BLOCK_THREADS - 1) / KERNEL_BLOCK_THREADS;
    uint64_t most = (uint64_t)multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    blocks = blocks < most ? blocks : most;
    return blocks ? (unsigned)blocks : 1;
}

bool kernel_launch_prepare(struct kernel_launch *launch, const struct pass *pass,
                           unsigned multiprocessors, struct text *why)
{
    uint64_t operands = (uint64_t)pass->sources + pass->targets;
    if (operands > KERNEL_OPERANDS_MAX) {
        text_set(why, "a GPU kernel takes %d buffers, and this step has %llu", KERNEL_OPERANDS_MAX,
                 (unsigned long long)operands);
        return false;
    }
    bool bits = !pass->op || (pass->op >= COLLD_BAND && pass->type != COLLD_BOOL);
    bool narrow = pass->type >= COLLD_F8E4M3 && pass->type <= COLLD_BF16;
    unsigned size = type_size(pass->type);
    struct kernel_args *args = &launch->args;
    *args = (struct kernel_args){.count = pass->count,
                                 .op = pass->op ? pass->op : COLLD_BOR,
                                 .divisor = pass->divisor,
                                 .passes = 1,
                                 .sources = pass->sources,
                                 .targets = pass->targets};
    for (uint32_t i = 0; i < operands; i++) {
        args->addresses[i] = (uintptr_t)pass->operands[i].data;
        args->wide[i / 32] |= (uint32_t)(!bits && narrow && pass->operands[i].wide) << i % 32;
    }
    if (bits) {
        args->count *= !pass->op && pass->operands[0].wide ? sizeof(float) : size;
        size = 1;
    }
    int unaligned = first_unaligned(args, size, 0, false);
    if (unaligned >= 0) {
        text_set(why, "a GPU buffer of %s is not aligned to %u bytes", type_name(pass->type),
                 operand_size(args, unaligned, size));
        return false;
    }
    find_packets(args, size);
    launch->kernel = bits ? KERNEL_BITS : pass->type;
    launch->blocks = count_blocks(args, multiprocessors);
    return true;
}

bool kernel_launch_join(struct kernel_launch *launch, const struct kernel_launch *other)
{
    struct kernel_args *args = &launch->args;
    const struct kernel_args *more = &other->args;
    size_t operands = args->sources + args->targets;
    if (other->kernel != launch->kernel || more->count != args->count || more->op != args->op ||
        more->divisor != args->divisor || more->sources != args->sources ||
        more->targets != args->targets || memcmp(more->wide, args->wide, sizeof(args->wide)) != 0 ||
        (args->passes + 1) * operands > KERNEL_OPERANDS_MAX)
        return false;
    memcpy(args->addresses + args->passes++ * operands, more->addresses,
           operands * sizeof(uint64_t));
    if (more->head != args->head || more->packets != args->packets)
        args->head = args->packets = 0;
    launch->blocks = other->blocks > launch->blocks ? other->blocks : launch->blocks;
    return true;
}
