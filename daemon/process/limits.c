#include "daemon/process/limits.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

/* Every rank takes a few descriptors, and the soft limit is low only for select()'s sake. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Each of malloc's arenas takes 64 MiB of address space, whenever a thread first wants one. */
static void limit_arenas(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

/* The daemon maps every job's buffers, so it looks like the largest process, and yet killing it
 * frees none of them. This takes privilege; the systemd unit does it for the service. A score that
 * someone has chosen stays. */
static void avoid_oom_killer(void)
{
    FILE *score = fopen("/proc/self/oom_score_adj", "r+e");
    if (!score)
        return;
    if (fgetc(score) == '0' && fseek(score, 0, SEEK_SET) == 0)
        fputs("-999", score);
    fclose(score);
}

void limits_prepare(void)
{
    raise_file_limit();
    limit_arenas();
    /* Or malloc puts off merging small blocks, and one call later merges a million at once. */
    mallopt(M_MXFAST, 0);
    avoid_oom_killer();
    signal(SIGXFSZ, SIG_IGN); /* a memfd counts as a file */
}
