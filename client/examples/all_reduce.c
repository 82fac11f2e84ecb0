/* The shortest all-reduce. Run it with: collctl run -n 4 -- build/examples/all_reduce */
#include <colld.h>
#include <stdio.h>

int main(void)
{
    colld_client *client = NULL;
    colld_group *group;
    float x = 1;
    colld_status status = colld_connect(NULL, &client);
    if (!status)
        status = colld_join_env(client, NULL, &group);
    if (!status)
        status = colld_all_reduce(group, &x, &x, 1, COLLD_F32, COLLD_SUM, NULL);
    if (status)
        fprintf(stderr, "%s\n", colld_last_error());
    else
        printf("rank %d: the sum is %g\n", colld_rank(group), x);
    colld_disconnect(client);
    return status != COLLD_OK;
}
