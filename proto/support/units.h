/* Numbers, sizes and durations as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/support/text.h"

/* Decimal digits and nothing else. */
bool parse_number(const char *string, uint64_t *value);
/* "4096", "64K", "64 MiB", "1.5G". Every prefix is a power of 1024. */
bool parse_size(const char *string, uint64_t *bytes);
/* "250ms", "5 s", "1.5m", "2h". Only zero may go without a unit. */
bool parse_duration(const char *string, uint64_t *nanoseconds);

/* The shortest spelling that parses to the value, down to a microsecond: 1536M, 90s. */
void spell_size(struct text *text, uint64_t bytes);
void spell_duration(struct text *text, uint64_t nanoseconds);
