/* Columns that are as wide as what is in them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table {
    size_t columns, count;
    char **cells;
};

/* NULL ends the headings. */
struct table table_new(const char *const *headings);
/* Cells fill the rows from left to right. An empty one shows as "-". */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
void table_add_duration(struct table *table, uint64_t nanoseconds);
void table_add_bytes(struct table *table, uint64_t bytes);
void table_add_ranks(struct table *table, const uint32_t *ranks, size_t count);
/* Frees it too. */
void table_print(struct table *table);
/* The same, with no line longer than `width`. The first column gives way first. */
void table_print_within(struct table *table, size_t width);
