/* The files that the tls_ settings name: checking them, and following them as they change. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/net/tls.h"

#define CERTIFICATE_FILES 4

/* Zero is a daemon without TLS. */
struct certificates {
    struct tls *tls;
    struct context *context;
    uv_fs_poll_t polls[CERTIFICATE_FILES];
    uv_timer_t reading;
    uint64_t retry_ms; /* the wait after the next reading, should that fail */
};

/* `strict` is as for settings_check(). */
bool certificates_check(const struct config *config, bool strict, struct text *why);

/* Does nothing unless they are wanted. */
bool certificates_open(struct certificates *certificates, struct context *context,
                       struct text *why);
/* Once the settings have been read again. */
bool certificates_reload(struct certificates *certificates, struct text *why);
void certificates_close(struct certificates *certificates);
/* After the workers have stopped. */
void certificates_fini(struct certificates *certificates);
