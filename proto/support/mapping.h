/* Mapping a memfd that a client and its daemon share. */
#pragma once

#include <stddef.h>

/* Like a shared, writable mmap(), at an address that suits huge pages. munmap() undoes it. */
void *mapping_open(int fd, size_t bytes);
/* Backs the whole huge pages in the range with memory now, where the kernel can. They spare a pass
 * most of its TLB misses, and the first call its page faults. */
void mapping_make_huge(void *start, size_t bytes);
