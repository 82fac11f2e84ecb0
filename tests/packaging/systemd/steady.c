/* Usage: steady NAME
 *
 * A rank that makes checked all-reduces until the file NAME.stop exists. Rank 0 prints a line for
 * each. */
#include <colld.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COUNT 100000

static void check(colld_status status)
{
    if (!status)
        return;
    fprintf(stderr, "%s: %s\n", colld_status_name(status), colld_last_error());
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    static int values[COUNT];
    char stop[100];
    colld_client *client;
    colld_group *group;
    snprintf(stop, sizeof(stop), "%s.stop", argv[argc - 1]);
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, NULL, &group));
    int rank = colld_rank(group);
    int size = colld_size(group);
    for (int round = 0; !values[0]; round++) {
        values[0] = access(stop, F_OK) == 0;
        for (int i = 1; i < COUNT; i++)
            values[i] = i + round + rank;
        check(colld_all_reduce(group, values, values, COUNT, COLLD_I32, COLLD_SUM, NULL));
        for (int i = 1; i < COUNT; i++)
            if (values[i] != size * (i + round) + size * (size - 1) / 2)
                return fputs("a sum is wrong\n", stderr), EXIT_FAILURE;
        if (rank == 0)
            dprintf(STDOUT_FILENO, "%d\n", round);
        usleep(20000);
    }
    colld_disconnect(client);
    return EXIT_SUCCESS;
}
