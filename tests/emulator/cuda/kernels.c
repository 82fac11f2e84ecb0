#include "tests/emulator/cuda/kernels.h"

#include "client/cuda/scale_body.h"
#include "daemon/device/cuda/kernel_body.h"

static uint64_t misaligned;

static inline uint64_t mask_of(uint64_t address)
{
    return (address >> KERNEL_MASK_SHIFT) * UINT64_C(0x0101010101010101);
}

static inline void *bytes_of(uint64_t address, unsigned size)
{
    misaligned |= address % size;
    return (void *)(address & ((UINT64_C(1) << KERNEL_MASK_SHIFT) - 1));
}

static inline void packet_load(uint32_t words[4], uint64_t address)
{
    memcpy(words, bytes_of(address, KERNEL_PACKET_BYTES), KERNEL_PACKET_BYTES);
    for (int i = 0; i < 4; i++)
        words[i] ^= (uint32_t)mask_of(address);
}

static inline void packet_store(uint64_t address, const uint32_t words[4])
{
    uint32_t masked[4];
    for (int i = 0; i < 4; i++)
        masked[i] = words[i] ^ (uint32_t)mask_of(address);
    memcpy(bytes_of(address, KERNEL_PACKET_BYTES), masked, KERNEL_PACKET_BYTES);
}

static inline uint64_t element_load(uint64_t address, unsigned size)
{
    uint64_t bits = 0;
    memcpy(&bits, bytes_of(address, size), size);
    return bits ^ mask_of(address) >> (64 - 8 * size);
}

static inline void element_store(uint64_t address, unsigned size, uint64_t bits)
{
    bits ^= mask_of(address);
    memcpy(bytes_of(address, size), &bits, size);
}

#define DEFINE_KERNEL(name, index)                                                                 \
    static void name(const struct kernel_args *args, uint64_t thread, uint64_t threads)            \
    {                                                                                              \
        kernel_body(args, thread, threads, index);                                                 \
    }
EACH_KERNEL(DEFINE_KERNEL)

#define LIST_KERNEL(name, index) [index] = (name),
static void (*const kernels[])(const struct kernel_args *, uint64_t,
                               uint64_t) = {EACH_KERNEL(LIST_KERNEL)};

bool kernel_emulate(unsigned kernel, const struct kernel_args *args, uint64_t threads)
{
    misaligned = 0;
    for (uint64_t thread = threads; thread--;)
        kernels[kernel](args, thread, threads);
    return !misaligned;
}

bool scale_emulate(const struct scale_args *args, uint64_t threads)
{
    misaligned = 0;
    for (uint64_t thread = threads; thread--;)
        scale_body(args, thread, threads);
    return !misaligned;
}
