#include "daemon/base/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "daemon/base/log.h"

static void *checked(void *memory)
{
    if (!memory)
        log_fatal("out of memory");
    return memory;
}

void *xmalloc(size_t bytes)
{
    return checked(malloc(bytes ? bytes : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *xcalloc_aligned(size_t bytes)
{
    bytes = round_up(bytes, 64);
    return memset(checked(aligned_alloc(64, bytes)), 0, bytes);
}

void *xrealloc(void *old, size_t count, size_t size)
{
    return checked(reallocarray(old, count ? count : 1, size));
}

void *xmemdup(const void *data, size_t bytes)
{
    void *copy = xmalloc(bytes);
    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *xstrdup(const char *string)
{
    return xmemdup(string, strlen(string) + 1);
}

void *xreserve(void *array, size_t *capacity, size_t needed, size_t size)
{
    if (array && needed <= *capacity)
        return array;
    *capacity = max_u64(max_u64(needed, 8), *capacity * 2);
    return xrealloc(array, *capacity, size);
}

void random_bytes(void *out, size_t bytes)
{
    ssize_t got;
    do
        got = getrandom(out, bytes, 0);
    while (got < 0 && errno == EINTR);
    if (got != (ssize_t)bytes)
        log_fatal("the kernel gives no random bytes");
}

uint64_t hash_bytes(const void *data, size_t bytes)
{
    uint64_t hash = bytes;
    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, min_u64(8, bytes - at));
        hash = hash_mix(hash, word);
    }
    return hash;
}
