#include "proto/support/phrases.h"

#define RANGES_MAX 12

void phrase_duration(struct text *text, uint64_t nanoseconds)
{
    double seconds = (double)nanoseconds / 1e9;
    if (seconds < 0.001)
        text_add(text, "%.0f us", seconds * 1e6);
    else if (seconds < 1)
        text_add(text, "%.0f ms", seconds * 1e3);
    else if (seconds < 180)
        text_add(text, "%.*f s", seconds < 10, seconds);
    else if (seconds < 3 * 3600)
        text_add(text, "%.0f min", seconds / 60);
    else
        text_add(text, "%.0f h", seconds / 3600);
}

void phrase_bytes(struct text *text, uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;
    double amount = (double)bytes;
    for (; bytes >= 1024; bytes /= 1024, unit++)
        amount /= 1024;
    text_add(text, "%.*f %s", unit > 0, amount, units[unit]);
}

void phrase_rank(struct text *text, uint32_t rank, uint32_t pid, const char *host)
{
    if (pid)
        text_add(text, "rank %u (pid %u on %.64s)", rank, pid, host);
    else
        text_add(text, "rank %u (on %.64s)", rank, host);
}

void phrase_global_rank(struct text *text, const uint32_t *global, uint32_t rank, uint32_t pid,
                        const char *host)
{
    if (global)
        text_add(text, "global rank %u, group ", *global);
    phrase_rank(text, rank, pid, host);
}

void phrase_bare_rank(struct text *text, const uint32_t *global, uint32_t rank)
{
    text_add(text, "%srank %u", global ? "global " : "", global ? *global : rank);
}

void phrase_group(struct text *text, const char *name, const char *description, const char *id)
{
    if (*description)
        text_add(text, "group \"%s\" (%s%s%.8s)", description, name, *id ? ", " : "", id);
    else if (*id)
        text_add(text, "group \"%s\" (%.8s)", name, id);
    else
        text_add(text, "group \"%s\"", name);
}

void phrase_site(struct text *text, const char *site)
{
    if (site && *site)
        text_add(text, " at %s", site);
}

void phrase_ranks(struct text *text, const uint32_t *ranks, size_t count)
{
    for (size_t at = 0, ranges = 0; at < count; at++) {
        if (ranges == RANGES_MAX) {
            text_add(text, " and %zu more", count - at);
            return;
        }
        size_t first = at;
        while (at + 1 < count && ranks[at + 1] == ranks[at] + 1)
            at++;
        text_add(text, "%s%u", ranges++ ? "," : "", ranks[first]);
        if (at > first)
            text_add(text, "-%u", ranks[at]);
    }
}
