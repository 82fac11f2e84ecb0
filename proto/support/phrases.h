/* Quantities in words, as the daemon's verdicts and collctl's tables write them. */
#ifndef PROTO_SUPPORT_PHRASES_H
#define PROTO_SUPPORT_PHRASES_H

#include <stdint.h>

#include "proto/support/text.h"

/* 80 us, 12 ms, 1.5 s, 31 s, 12 min, 3 h */
void phrase_duration(struct text *text, uint64_t nanoseconds);
/* 512 B, 1.5 MiB */
void phrase_bytes(struct text *text, uint64_t bytes);
/* 0-3,5 from ascending ranks. A long list is cut short. */
void phrase_ranks(struct text *text, const uint32_t *ranks, size_t count);

#endif
