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
/* global rank 7, group rank 3 (pid 912 on node2). With a `global` of NULL, the same as above. */
void phrase_global_rank(struct text *text, const uint32_t *global, uint32_t rank, uint32_t pid,
                        const char *host);
/* rank 3; global rank 7 */
void phrase_bare_rank(struct text *text, const uint32_t *global, uint32_t rank);
/* group "train"; group "tp" (train-2); group "tp" (train-2, 3fa1b2c4). The last two may be empty.
 */
void phrase_group(struct text *text, const char *name, const char *description, const char *id);
/* " at train.py:212", or nothing for one that is NULL or empty. */
void phrase_site(struct text *text, const char *site);
/* 0-3,5 from ranks that mostly ascend. A long list is cut short. */
void phrase_ranks(struct text *text, const uint32_t *ranks, size_t count);
