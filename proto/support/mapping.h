/* Mapping a memfd that a client and its daemon share. */
#pragma once

#include <stddef.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Like a shared, writable mmap(), at an address that suits huge pages. munmap() undoes it. */
void *mapping_open(int fd, size_t bytes);
/* Backs the range with memory now, in huge pages where the kernel can. They spare a pass most of
 * its TLB misses. A page is charged to the cgroup that touches it first, so the client must do this
 * before the daemon uses the range. `start` is the start of a page. */
void mapping_commit(void *start, size_t bytes);
