/* The daemon's settings. One table in config.c gives each its name, default, parser and help.
 * The control thread owns them; others may read those that do not reload. */
#pragma once

#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "daemon/algo/layout.h"
#include "daemon/base/address.h"
#include "daemon/base/log.h"
#include "proto/support/socket_path.h"

#define SETTINGS_MAX 48

struct user_limits {
    uint64_t clients, control, groups, allocations, memory, gpu_memory, call_memory;
};

/* One user's own value for one of those. */
struct named_quota {
    uint32_t uid;
    const struct setting *setting;
    uint64_t limit;
    char *key, *value; /* as they are printed */
};

struct config {
    char socket[SOCKET_PATH_MAX];
    char state_dir[PATH_MAX];                         /* empty: none */
    char listen[ADDRESS_MAX], advertise[ADDRESS_MAX]; /* empty: none */
    bool insecure, encrypt_data;
    char transport[4]; /* "tcp" or "ucx" */
    char tls_ca[PATH_MAX], tls_cert[PATH_MAX], tls_key[PATH_MAX],
        tls_crl[PATH_MAX]; /* empty: none */
    uint64_t peer_timeout;
    uint64_t link_idle_timeout;
    uint64_t stall_warning; /* zero: never */
    uint32_t workers;
    cpu_set_t affinity; /* empty: workers are not pinned */
    uint64_t spin;
    char simd[16];
    uint32_t board_limit; /* zero: groups get no board */
    uint32_t copy_streams, gpu_chunk_bytes;
    enum log_level log_level;
    uint64_t drain_timeout;
    uint64_t idle_exit; /* zero: never */
    struct user_limits per_user;
    struct named_quota *named_quotas;
    size_t named_quota_count;
    char metrics_listen[ADDRESS_MAX];
    bool metrics_detail;
    struct tuning tuning;
};

struct setting {
    /* The placeholders TIME, SIZE, yes|no, PATH, FILE and DIR also say how a value is printed. */
    const char *key, *placeholder, *initial;
    size_t offset;
    /* Returns NULL, or what a valid value looks like. */
    const char *(*parse)(void *field, const char *value);
    const char *help;
    bool reloads; /* SIGHUP may change it, so only the control thread may read it */
};

const struct setting *config_settings(size_t *count);
void config_init(struct config *config);
/* `per_user`, but for the quotas that name this user. */
struct user_limits config_limits_of(const struct config *config, uint32_t uid);

/* A key may be in any case, and have '-' or ' ' for '_'. This respells it in place, up to a '='. */
void config_spell_key(char *key);
/* If the key is none, `why` has the nearest. */
const struct setting *config_find(const char *key, struct text *why);
bool setting_takes(const struct setting *setting, const char *placeholder);
