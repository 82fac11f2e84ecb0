/* A program of this build, which gives every label. An older daemon has to serve it all the same.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "colld.h"

static void expect(int condition, int line)
{
    if (condition)
        return;
    fprintf(stderr, "line %d: %s\n", line, colld_last_error());
    exit(1);
}
#define EXPECT(condition) expect(condition, __LINE__)

/* The ranks in reverse, so that the group has global ranks. */
static colld_group *reversed(colld_group *world)
{
    colld_group *group;
    colld_join_options options = {.description = "tp"};
    EXPECT(!colld_split(world, 0, -colld_rank(world), &options, &group));
    return group;
}

static void succeed(colld_group *group, const colld_call *call)
{
    int rank = colld_rank(group);
    int value = 1;
    EXPECT(!colld_all_reduce(group, &value, &value, 1, COLLD_I32, COLLD_SUM, call));
    EXPECT(value == 2);
    value = rank ? 0 : 7;
    EXPECT(!(rank ? colld_recv(group, &value, 1, COLLD_I32, 0, 0, call)
                  : colld_send(group, &value, 1, COLLD_I32, 1, 0, call)));
    EXPECT(value == 7);
}

static void disagree(colld_group *group, const colld_call *call)
{
    int in[2] = {0};
    int out[3];
    size_t expected[] = {1 + (size_t)colld_rank(group), 1};
    EXPECT(colld_all_to_all_v(group, in, (size_t[]){1, 1}, out, expected, COLLD_I32, call) ==
           COLLD_ERR_MISMATCH);
    EXPECT(strncmp(colld_last_error(), "group \"", 7) == 0);
    EXPECT(strstr(colld_last_error(), "passed out_counts[0] = 2") != NULL);
}

static void time_out(colld_group *world, colld_group *group)
{
    if (colld_rank(group) == 0) {
        colld_call call = {.site = COLLD_HERE, .timeout_ms = 1};
        EXPECT(colld_barrier(group, &call) == COLLD_ERR_TIMEOUT);
        EXPECT(strchr(colld_last_error(), '?') == NULL);
    }
    EXPECT(!colld_barrier(world, NULL));
}

int main(void)
{
    colld_client *client;
    colld_group *world;
    colld_call call = {.site = COLLD_HERE};
    EXPECT(!colld_connect(NULL, &client));
    EXPECT(!colld_join_env(client, NULL, &world));
    succeed(reversed(world), &call);
    disagree(reversed(world), &call);
    time_out(world, reversed(world));
    colld_disconnect(client);
    return 0;
}
