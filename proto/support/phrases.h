/* Ranks and quantities in words, as errors, verdicts and collctl's tables write them. */
#pragma once

#include <stdint.h>

#include "proto/support/text.h"

/* 80 us, 12 ms, 1.5 s, 31 s, 12 min, 3 h */
void phrase_duration(struct text *text, uint64_t nanoseconds);
/* 512 B, 1.5 MiB */
void phrase_bytes(struct text *text, uint64_t bytes);
/* rank 3 (pid 912 on node2). A process outside its daemon's pid namespace has pid zero, which is
 * left out. */
void phrase_rank(struct text *text, uint32_t rank, uint32_t pid, const char *host);
/* 0-3,5 from ascending ranks. A long list is cut short. */
void phrase_ranks(struct text *text, const uint32_t *ranks, size_t count);
