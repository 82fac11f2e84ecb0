/* Puts one question to each daemon of a list that a user has given. */
#pragma once

#include "daemon/context/context.h"

#define SURVEY_HOSTS_MAX 4096
#define SURVEY_STATUS "/colld.peer.Survey/Status"
#define SURVEY_DESCRIBE "/colld.peer.Survey/Describe"
#define SURVEY_TRIAL "/colld.peer.Survey/Trial"

struct survey {
    struct context *context;
    uid_t caller;
    char **hosts; /* at least one */
    size_t host_count;
    const char *path;
    const void *question;
    const ProtobufCMessageDescriptor *reply;
    /* Once for each host. One of `reply` and `error` is NULL, and both last for the callback. */
    void (*answered)(struct survey *survey, size_t host, const void *reply, const char *error);
    void (*done)(struct survey *survey); /* may free it */

    size_t asked, heard;
    uv_timer_t pace;
};

/* The caller fills in the fields above `asked`. */
void survey_start(struct survey *survey);

/* Whether this daemon can call that address. If not, it refuses the call. */
bool survey_check_address(const struct context *context, struct rpc_incoming *call,
                          const char *address);
