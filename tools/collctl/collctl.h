/* What collctl's commands share. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/cluster.pb-c.h"
#include "proto/rpc/types.h"
#include "proto/support/sibling.h"
#include "proto/support/text.h"
#include "tools/collctl/host_list.h"

#define EXIT_USAGE 2

/* The options that every command takes, before or after its name. */
struct globals {
    const char *socket; /* NULL: wherever libcolld would look */
    bool json;
};

/* `argv[0]` is the command's name. Each returns the exit status. */
int command_status(const struct globals *globals, int argc, char **argv);
int command_top(const struct globals *globals, int argc, char **argv);
int command_metrics(const struct globals *globals, int argc, char **argv);
int command_cordon(const struct globals *globals, int argc, char **argv);
int command_uncordon(const struct globals *globals, int argc, char **argv);
int command_drain(const struct globals *globals, int argc, char **argv);
int command_upgrade(const struct globals *globals, int argc, char **argv);
int command_groups(const struct globals *globals, int argc, char **argv);
int command_why(const struct globals *globals, int argc, char **argv);
int command_ops(const struct globals *globals, int argc, char **argv);
int command_peers(const struct globals *globals, int argc, char **argv);
int command_ping(const struct globals *globals, int argc, char **argv);
int command_trace(const struct globals *globals, int argc, char **argv);
int command_abort(const struct globals *globals, int argc, char **argv);
int command_devices(const struct globals *globals, int argc, char **argv);
int command_run(const struct globals *globals, int argc, char **argv);
int command_embed(const struct globals *globals, int argc, char **argv);
int command_bench(const struct globals *globals, int argc, char **argv);
int command_selftest(const struct globals *globals, int argc, char **argv);
int command_certs(const struct globals *globals, int argc, char **argv);
int command_plan(const struct globals *globals, int argc, char **argv);

/* util.c */
/* Prints to standard error, and returns `status`. */
int complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Complains unless `text` is a number from `least` to `most`. */
bool option_number(const char *option, const char *text, uint64_t least, uint64_t most,
                   uint64_t *value);

/* control.c */
/* Calls a method of colld.v1.Control. Returns the reply, or NULL after complaining. */
void *control_call(const struct globals *globals, const char *method, const void *request);
/* The same, with a time limit of its own; none if negative. */
void *control_call_within(const struct globals *globals, const char *method, const void *request,
                          int64_t timeout_ms);
/* The same for colld.v1.Cluster. */
void *cluster_call(const struct globals *globals, const char *method, const void *request);
/* As control_call(), with a timeout of its own, and without complaining. */
struct control_failure {
    enum rpc_code code;
    struct text why;
};
void *control_try(const struct globals *globals, const char *method, const void *request,
                  int64_t timeout_ms, struct control_failure *failure);
void control_free(void *reply);

/* A command that calls one method and prints the reply. Its operands are the request's strings. */
struct query {
    const char *method, *usage;
    void (*print)(const void *reply);
    bool needs_group;
    /* If it takes --hosts. That calls the method of the same name in colld.v1.Cluster instead. */
    void (*print_cluster)(const Colld__V1__ClusterReply *reply);
};

int query_run(const struct globals *globals, int argc, char **argv, const struct query *query);
size_t count_silent_hosts(const Colld__V1__ClusterReply *reply);
void warn_of_silent_hosts(const Colld__V1__ClusterReply *reply);

/* cordon.c */
/* Prints a CordonReply. */
void cordon_print(const void *reply);

/* groups.c */
const char *group_state_name(unsigned state);

/* json.c */
/* Prints it with jansson's `flags`, and frees it. */
void json_print(json_t *json, size_t flags);
/* Prints a reply as one JSON object, with the field names of its .proto file. */
void json_print_message(const void *message);
