#include "daemon/diagnosis/verdict_builder.h"

void add_line(struct hearing *hearing, const struct text *line)
{
    APPEND(hearing->arena, hearing->verdict, lines) = arena_string(hearing->arena, line->chars);
}

void pronounce(struct hearing *hearing, Colld__V1__VerdictKind kind, const char *summary)
{
    Colld__V1__Verdict *verdict = hearing->verdict;
    struct text line;
    verdict->kind = kind;
    text_set(&line, "group \"%s\"", verdict->group);
    if (*verdict->group_id)
        text_add(&line, " (%.8s)", verdict->group_id);
    text_add(&line, ": %s", summary);
    add_line(hearing, &line);
}

void add_culprit(struct hearing *hearing, uint32_t rank)
{
    APPEND(hearing->arena, hearing->verdict, culprits) = rank;
}
