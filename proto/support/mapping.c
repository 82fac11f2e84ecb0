#include "proto/support/mapping.h"

#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static size_t gap_to_boundary(const void *address)
{
    return -(uintptr_t)address % HUGE_PAGE_BYTES;
}

void *mapping_open(int fd, size_t bytes)
{
    const int access = PROT_READ | PROT_WRITE;
    if (bytes < HUGE_PAGE_BYTES || bytes > SIZE_MAX / 2)
        return mmap(NULL, bytes, access, MAP_SHARED, fd, 0);
    size_t page = (size_t)getpagesize();
    bytes = (bytes + page - 1) / page * page;
    char *room = mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return room;
    size_t gap = gap_to_boundary(room);
    char *base = mmap(room + gap, bytes, access, MAP_SHARED | MAP_FIXED, fd, 0);
    if (base == MAP_FAILED) {
        int error = errno;
        munmap(room, bytes + HUGE_PAGE_BYTES);
        errno = error;
        return base;
    }
    if (gap)
        munmap(room, gap);
    munmap(base + bytes, HUGE_PAGE_BYTES - gap);
    return base;
}

/* Collapsing works even where shared memory gets no huge pages by default, as on most systems. It
 * needs a page to start from. */
static void make_huge(char *start, size_t bytes)
{
    for (size_t at = gap_to_boundary(start); at + HUGE_PAGE_BYTES <= bytes; at += HUGE_PAGE_BYTES)
        if (madvise(start + at, 1, MADV_POPULATE_WRITE) ||
            madvise(start + at, HUGE_PAGE_BYTES, MADV_COLLAPSE))
            return;
}

void mapping_commit(void *start, size_t bytes)
{
    make_huge(start, bytes);
    madvise(start, bytes, MADV_POPULATE_WRITE);
}
