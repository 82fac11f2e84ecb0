#include "tools/collctl/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/phrases.h"

#define GAP 2
#define FIRST_COLUMN_MIN 8

struct table table_new(const char *const *headings)
{
    struct table table = {0};
    for (; headings[table.columns]; table.columns++)
        table_add(&table, "%s", headings[table.columns]);
    return table;
}

void table_add(struct table *table, const char *format, ...)
{
    struct text cell = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&cell, format, args);
    va_end(args);
    table->cells = xrealloc(table->cells, table->count + 1, sizeof(char *));
    table->cells[table->count++] = xstrdup(cell.length ? cell.chars : "-");
}

void table_add_duration(struct table *table, uint64_t nanoseconds)
{
    struct text cell = {0};
    if (nanoseconds)
        phrase_duration(&cell, nanoseconds);
    table_add(table, "%s", cell.chars);
}

void table_add_bytes(struct table *table, uint64_t bytes)
{
    struct text cell = {0};
    phrase_bytes(&cell, bytes);
    table_add(table, "%s", cell.chars);
}

void table_add_ranks(struct table *table, const uint32_t *ranks, size_t count)
{
    struct text cell = {0};
    phrase_ranks(&cell, ranks, count);
    table_add(table, "%s", cell.chars);
}

/* The bytes of as many whole characters as fit. None is wider on a screen than it has bytes. */
static size_t fitting(const char *string, size_t most)
{
    size_t length = strnlen(string, most);
    while (length && (string[length] & 0xc0) == 0x80)
        length--;
    return length;
}

static size_t *measure_columns(const struct table *table, size_t width)
{
    size_t *widths = xcalloc(table->columns, sizeof(size_t));
    size_t rest = 0;
    for (size_t i = 0; i < table->count; i++)
        widths[i % table->columns] = max_u64(widths[i % table->columns], strlen(table->cells[i]));
    for (size_t i = 1; i < table->columns; i++)
        rest += GAP + widths[i];
    widths[0] = min_u64(widths[0], max_u64(FIRST_COLUMN_MIN, width - min_u64(width, rest)));
    return widths;
}

/* A long name keeps its end too, since that is where the names of a job's groups differ. */
static void shorten(char *cell, size_t width)
{
    if (strlen(cell) <= width)
        return;
    size_t head = fitting(cell, (width - 1) / 2);
    const char *tail = cell + strlen(cell) - width / 2;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    cell[head] = '~';
    memmove(cell + head + 1, tail, strlen(tail) + 1);
}

void table_print_within(struct table *table, size_t width)
{
    size_t *widths = measure_columns(table, width);
    for (char **row = table->cells; row < table->cells + table->count; row += table->columns) {
        size_t left = width;
        shorten(row[0], widths[0]);
        for (size_t i = 0; i < table->columns; i++) {
            size_t room = i + 1 < table->columns ? widths[i] + GAP : strlen(row[i]);
            room = min_u64(room, left);
            printf("%-*.*s", (int)room, (int)fitting(row[i], room), row[i]);
            left -= room;
            free(row[i]);
        }
        putchar('\n');
    }
    free(widths);
    free(table->cells);
}

void table_print(struct table *table)
{
    table_print_within(table, SIZE_MAX);
}
