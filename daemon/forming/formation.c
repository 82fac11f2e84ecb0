#include "daemon/forming/formation.h"

#include "proto/support/phrases.h"

#define RANGES_NAMED_MAX 16

enum formation_kind formation_kind_of(const PeerClaim *message)
{
    const PeerParent *parent = message->parent;
    if (!parent)
        return FORMATION_JOIN;
    return parent->shrinks ? FORMATION_SHRINK : parent->growth ? FORMATION_GROWTH : FORMATION_SPLIT;
}

static void describe_claim(struct text *text, const PeerClaim *claim)
{
    uint32_t global = claim->global_rank - 1;
    phrase_global_rank(text, claim->global_rank && global != claim->rank ? &global : NULL,
                       claim->rank, claim->pid, claim->host->name);
}

static void describe_terms(struct text *text, const PeerClaim *claim, const PeerClaim *other)
{
    describe_claim(text, claim);
    if (claim->size != other->size)
        text_add(text, " says that the size is %u", claim->size);
    else
        text_add(text, " joins %s COLLD_REPRODUCIBLE",
                 claim->flags & COLLD_REPRODUCIBLE ? "with" : "without");
}

void formation_describe_conflict(struct text *text, const struct claim *first,
                                 const struct claim *second)
{
    const PeerClaim *a = first->message;
    const PeerClaim *b = second->message;
    text_set(text, "group \"%s\": ", a->name);
    if (a->size == b->size && a->flags == b->flags) {
        text_add(text, "two processes join as the same rank: ");
        describe_claim(text, a);
        text_add(text, " and ");
        describe_claim(text, b);
        return;
    }
    describe_terms(text, a, b);
    text_add(text, ", but ");
    describe_terms(text, b, a);
}

const char *formation_description(const struct formation *formation)
{
    for (uint32_t rank = 0; rank < formation->size; rank++) {
        const struct claim *claim = formation->claims[rank];
        const char *description = claim ? claim->message->description : "";
        if (*description && strlen(description) <= LABEL_MAX_BYTES)
            return description;
    }
    return "";
}

static void list_missing(struct formation *formation)
{
    formation->missing_count = 0;
    for (uint32_t rank = 0; rank < formation->required; rank++)
        if (!formation->claims[rank] && formation->missing_count < CULPRITS_MAX)
            formation->missing[formation->missing_count++] = rank;
}

static void describe_formation(struct text *text, const struct formation *formation)
{
    text->length = 0;
    phrase_group(text, formation->name, formation_description(formation), "");
}

void formation_describe_missing(struct text *text, struct formation *formation)
{
    uint32_t missing = formation->required - formation->count;
    list_missing(formation);
    describe_formation(text, formation);
    text_add(text, ": timed out with %u of %u ranks joined; missing: ", formation->count,
             formation->required);
    for (uint32_t rank = 0, ranges = 0; rank < formation->required; rank++) {
        if (formation->claims[rank])
            continue;
        if (ranges == RANGES_NAMED_MAX) {
            text_add(text, " and more");
            return;
        }
        uint32_t first = rank;
        while (missing > RANGES_NAMED_MAX && rank + 1 < formation->required &&
               !formation->claims[rank + 1])
            rank++;
        text_add(text, "%srank %u", ranges++ ? ", " : "", first);
        if (rank > first)
            text_add(text, " to rank %u", rank);
    }
}
