#include "tools/collctl/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/phrases.h"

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

void table_print(struct table *table)
{
    size_t *widths = xcalloc(table->columns, sizeof(size_t));
    for (size_t i = 0; i < table->count; i++)
        if (strlen(table->cells[i]) > widths[i % table->columns])
            widths[i % table->columns] = strlen(table->cells[i]);
    for (size_t i = 0; i < table->count; i++) {
        if ((i + 1) % table->columns)
            printf("%-*s  ", (int)widths[i % table->columns], table->cells[i]);
        else
            puts(table->cells[i]);
        free(table->cells[i]);
    }
    free(widths);
    free(table->cells);
}
