/* The part of libsystemd's stable interface that the daemon uses; see sd-daemon(3). It is declared
 * here so that the build needs only libsystemd.so.0, which is far more common than its headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SD_LISTEN_FDS_START 3

int sd_listen_fds(int unset_environment);
int sd_is_socket_unix(int fd, int type, int listening, const char *path, size_t length);
int sd_notify(int unset_environment, const char *state);
int sd_notifyf(int unset_environment, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int sd_watchdog_enabled(int unset_environment, uint64_t *microseconds);
