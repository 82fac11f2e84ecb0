/* What a site adds to an 8-byte all-reduce, in CPU time. Run it as two ranks on one host. */
#include <stdio.h>
#include <time.h>

#include "colld.h"

#define BATCHES 300
#define CALLS 200

static double cpu_nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static colld_status time_batch(colld_group *group, const char *site, double *least)
{
    colld_status status = COLLD_OK;
    colld_call call = {.site = site};
    double value = 0;
    double start = cpu_nanoseconds();
    for (int i = 0; i < CALLS && !status; i++)
        status = colld_all_reduce(group, &value, &value, 1, COLLD_F64, COLLD_SUM, &call);
    double each = (cpu_nanoseconds() - start) / CALLS;
    if (each < *least)
        *least = each;
    return status;
}

int main(void)
{
    colld_client *client;
    colld_group *group = NULL;
    double least[] = {1e18, 1e18};
    colld_status status = colld_connect(NULL, &client);
    if (!status)
        status = colld_join_env(client, NULL, &group);
    for (int batch = 0; batch < 2 * BATCHES && !status; batch++)
        status = time_batch(group, batch % 2 ? COLLD_HERE : NULL, &least[batch % 2]);
    if (status) {
        fprintf(stderr, "%s\n", colld_last_error());
        return 1;
    }
    if (colld_rank(group) == 0)
        printf("C: %.0f ns a call, and %.0f ns with a site\n", least[0], least[1]);
    colld_disconnect(client);
    return 0;
}
