#include "daemon/loop/log_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "proto/support/thread.h"

#define BUFFER_BYTES (256U << 10)
#define KINDS_MAX 128
#define MINUTE (60 * SECOND)
/* A flush gives up once standard error has taken nothing for this long. */
#define FLUSH_PATIENCE_SECONDS 1
#define CATCH_UP_MAX (50 * MILLISECOND)

struct kind {
    const char *place;
    uint64_t minute_ends, lines;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, drained;
    uint64_t added, removed; /* the bytes between these are in the ring */
    char ring[BUFFER_BYTES];
    struct kind kinds[KINDS_MAX];
    uint64_t unreported; /* dropped since the log last said so */
    _Atomic uint64_t dropped, suppressed;
} writer = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void count_dropped(uint64_t lines)
{
    writer.dropped += lines;
    writer.unreported += lines;
}

/* The count of dropped lines goes where they would have been. `line` may be empty. */
static bool append(const char *line)
{
    char lines[2 * LOG_LINE_MAX] = "";
    if (writer.unreported) {
        struct text notice;
        text_set(&notice, "dropped %" PRIu64 " lines of this log: standard error did not take them",
                 writer.unreported);
        log_format(LOG_LEVEL_WARNING, notice.chars, lines);
    }
    strncat(lines, line, LOG_LINE_MAX);
    if (writer.added - writer.removed + strlen(lines) > BUFFER_BYTES)
        return false;
    for (const char *at = lines; *at; at++)
        writer.ring[writer.added++ % BUFFER_BYTES] = *at;
    writer.unreported = 0;
    return true;
}

/* Counts a line, and returns how many of its kind this minute has had. */
static uint64_t count_line(const char *place)
{
    struct kind *kind = writer.kinds;
    while (kind->place && kind->place != place && kind < &writer.kinds[KINDS_MAX - 1])
        kind++;
    uint64_t now = clock_now();
    if (now >= kind->minute_ends)
        *kind = (struct kind){place, now + MINUTE};
    return ++kind->lines;
}

static void take(enum log_level level, const char *place, struct text *message)
{
    char line[LOG_LINE_MAX];
    pthread_mutex_lock(&writer.lock);
    uint64_t count = level == LOG_LEVEL_DEBUG ? 1 : count_line(place);
    if (count == LOG_LINES_PER_MINUTE)
        text_add(message, " (the last such line this minute)");
    log_format(level, message->chars, line);
    if (count > LOG_LINES_PER_MINUTE)
        writer.suppressed++;
    else if (!append(line))
        count_dropped(1);
    pthread_cond_signal(&writer.filled);
    pthread_mutex_unlock(&writer.lock);
}

/* Whole lines, and so few that a pipe does not mix them with another process's. */
static size_t copy_batch(char batch[PIPE_BUF], uint64_t *lines)
{
    size_t whole = 0;
    for (size_t i = 0; i < min_u64(PIPE_BUF, writer.added - writer.removed); i++) {
        batch[i] = writer.ring[(writer.removed + i) % BUFFER_BYTES];
        if (batch[i] == '\n') {
            whole = i + 1;
            ++*lines;
        }
    }
    return whole;
}

static bool write_batch(const char *batch, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(STDERR_FILENO, batch + done, bytes - done);
        if (written > 0)
            done += (size_t)written;
        else if (written < 0 && (errno == EAGAIN || errno == EINTR))
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        else
            return false;
    }
    return true;
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&writer.lock);
    for (;;) {
        while (writer.added == writer.removed)
            pthread_cond_wait(&writer.filled, &writer.lock);
        char batch[PIPE_BUF];
        uint64_t lines = 0;
        size_t bytes = copy_batch(batch, &lines);
        pthread_mutex_unlock(&writer.lock);
        bool written = write_batch(batch, bytes);
        pthread_mutex_lock(&writer.lock);
        writer.removed += bytes;
        if (!written)
            count_dropped(lines);
        else if (writer.added == writer.removed)
            append("");
        pthread_cond_broadcast(&writer.drained);
    }
    return unused;
}

static void flush(void)
{
    pthread_mutex_lock(&writer.lock);
    /* Other threads may go on logging, so it ends at a buffer's worth. */
    uint64_t enough = writer.added + BUFFER_BYTES;
    for (int error = 0; !error && writer.removed < min_u64(writer.added, enough);) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += FLUSH_PATIENCE_SECONDS;
        error = pthread_cond_clockwait(&writer.drained, &writer.lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&writer.lock);
}

void log_writer_catch_up(void)
{
    uint64_t end = clock_monotonic() + CATCH_UP_MAX;
    struct timespec until = {(time_t)(end / SECOND), (long)(end % SECOND)};
    pthread_mutex_lock(&writer.lock);
    for (int error = 0; !error && writer.removed < writer.added;)
        error = pthread_cond_clockwait(&writer.drained, &writer.lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&writer.lock);
}

int log_writer_start(void)
{
    static const struct log_sink sink = {take, flush};
    int error = thread_start_detached("colld-log", write_lines, NULL);
    if (!error)
        log_set_sink(&sink);
    return error;
}

uint64_t log_writer_dropped(void)
{
    return writer.dropped;
}

uint64_t log_writer_suppressed(void)
{
    return writer.suppressed;
}
