#include "daemon/diagnosis/verdict_builder.h"

#include "proto/support/phrases.h"

void verdict_add_line(struct verdict_builder *builder, const struct text *line)
{
    APPEND(builder->arena, builder->verdict, lines) = arena_string(builder->arena, line->chars);
}

void verdict_add_remark(struct verdict_builder *builder, const struct text *line)
{
    APPEND(builder->arena, builder, remarks) = arena_string(builder->arena, line->chars);
}

void verdict_set(struct verdict_builder *builder, Colld__V1__VerdictKind kind, const char *summary)
{
    Colld__V1__Verdict *verdict = builder->verdict;
    struct text line = {0};
    verdict->kind = kind;
    phrase_group(&line, verdict->group, verdict->description, verdict->group_id);
    text_add(&line, ": %s", summary);
    verdict_add_line(builder, &line);
}

void verdict_add_culprit(struct verdict_builder *builder, uint32_t rank)
{
    APPEND(builder->arena, builder->verdict, culprits) = rank;
    const uint32_t *global = global_rank_of(builder->subject, rank);
    if (global)
        APPEND(builder->arena, builder->verdict, global_culprits) = *global;
}
