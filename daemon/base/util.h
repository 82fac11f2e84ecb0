/* Allocation and small arithmetic. Running out of heap ends the daemon: every size that a client or
 * a peer controls is bounded before it gets here. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Times are nanoseconds on a monotonic clock. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

void *xmalloc(size_t bytes) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
/* Starts on a cache line, for what threads share. */
void *xcalloc_aligned(size_t bytes) __attribute__((returns_nonnull));
void *xrealloc(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
void *xmemdup(const void *data, size_t bytes) __attribute__((returns_nonnull));
char *xstrdup(const char *string) __attribute__((returns_nonnull));
/* Returns `array` with room for `needed` elements, and updates `*capacity`. */
void *xreserve(void *array, size_t *capacity, size_t needed, size_t size);

void random_bytes(void *out, size_t bytes);
uint64_t hash_bytes(const void *data, size_t bytes);

static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    hash = (hash + UINT64_C(0x9e3779b97f4a7c15)) * UINT64_C(0xbf58476d1ce4e5b9);
    hash = ((hash ^ (hash >> 29)) + value) * UINT64_C(0x94d049bb133111eb);
    return hash ^ (hash >> 32);
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t div_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return div_up(value, unit) * unit;
}
