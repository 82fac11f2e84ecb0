/* The hosts that --hosts names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define HOSTS_HELP                                                                                 \
    "  -H, --hosts LIST  asks these hosts through this host's daemon, as in\n"                     \
    "                    node1,node[07-12]:7480, or @FILE for those in a file"

/* Zero is the empty list. */
struct host_list {
    char **names;
    size_t count;
};

/* Returns false after complaining. */
bool host_list_add(struct host_list *list, const char *text);
void host_list_fini(struct host_list *list);
