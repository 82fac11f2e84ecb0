/* The daemon's settings. One table in config.c gives each its name, default, parser and help. */
#ifndef DAEMON_CONFIG_H
#define DAEMON_CONFIG_H

#include <stdio.h>

#include "daemon/algo/layout.h"
#include "daemon/base/address.h"
#include "daemon/base/log.h"
#include "proto/socket_path.h"

struct config {
    char socket[SOCKET_PATH_MAX];
    char listen[ADDRESS_MAX], advertise[ADDRESS_MAX]; /* empty: none */
    bool insecure;
    uint64_t peer_timeout;
    uint32_t workers;
    uint64_t spin;
    char simd[16];
    uint32_t copy_streams;
    enum log_level log_level;
    struct tuning tuning;
};

void config_init(struct config *config);
/* A key may have '-' for '_'. */
bool config_set(struct config *config, const char *key, const char *value, struct text *why);
/* Whether the key's flag may stand without a value, which then is "yes". */
bool config_is_switch(const char *key);
void config_print_flags(FILE *out);

#endif
