#include "tests/support/hosts.h"

#include <stdio.h>
#include <stdlib.h>

#define MANY 3000017

int hosts_add(struct cluster *cluster, const char *format, ...)
{
    struct text flags = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&flags, format, args);
    va_end(args);
    int index = cluster->count++;
    struct test_daemon *daemon = &cluster->daemons[index];
    char folder[sizeof(cluster->folder)];
    memcpy(folder, cluster->folder, sizeof(folder));
    snprintf(daemon->socket, sizeof(daemon->socket), "%s/%d.sock", folder, index);
    snprintf(daemon->log, sizeof(daemon->log), "%s/%d.log", folder, index);
    const char *usual = cluster->flags;
    cluster->flags = flags.chars;
    cluster_restart_daemon(cluster, index);
    cluster->flags = usual;
    return index;
}

void hosts_expect_command(int status, const char *part, const char *format, ...)
{
    char *command;
    va_list args;
    va_start(args, format);
    EXPECT(vasprintf(&command, format, args) >= 0);
    va_end(args);
    struct output output = shell("%s", command);
    EXPECT_MSG(output.status == status && strstr(output.text, part),
               "wanted status %d and \"%s\", got %d and: %s\nfrom: %s", status, part, output.status,
               output.text, command);
    free(output.text);
    free(command);
}

struct text hosts_tls_flags(const struct cluster *cluster, const char *authority)
{
    struct text folder;
    struct text flags;
    text_set(&folder, "%s/%s", cluster->folder, authority);
    hosts_expect_command(0, "host.pem", "collctl certs %s host", folder.chars);
    text_set(&flags, "--tls-ca %s/ca.pem --tls-cert %s/host.pem --tls-key %s/host.key",
             folder.chars, folder.chars, folder.chars);
    return flags;
}

bool hosts_log_has(const struct cluster *cluster, int daemon, const char *part)
{
    char *log = daemon_log(&cluster->daemons[daemon]);
    bool found = strstr(log, part);
    free(log);
    return found;
}

void hosts_all_reduce(struct rank *rank)
{
    static const uint32_t counts[] = {3, MANY};
    uint32_t size = (uint32_t)rank->size;
    uint32_t *values = malloc(MANY * sizeof(*values));
    EXPECT(values);
    for (size_t round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < counts[round]; i++)
            values[i] = i * 7 + (uint32_t)rank->rank;
        EXPECT_OK(colld_all_reduce(rank->group, values, values, counts[round], COLLD_U32, COLLD_SUM,
                                   NULL));
        for (uint32_t i = 0; i < counts[round]; i++)
            EXPECT(values[i] == i * 7 * size + size * (size - 1) / 2);
    }
    free(values);
}

void hosts_fail(struct rank *rank)
{
    const struct failure *failure = rank->argument;
    colld_status status =
        colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options, &rank->group);
    if (status == COLLD_OK)
        status = colld_barrier(rank->group, NULL);
    EXPECT_STATUS(status, failure->status);
    for (size_t i = 0; i < 2 && failure->words[i]; i++)
        EXPECT_ERROR_HAS(failure->words[i]);
}
