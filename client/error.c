#include "client/error.h"

#include <stdio.h>
#include <string.h>

#include "proto/support/text.h"
#include "proto/version.h"

static _Thread_local char last_error[TEXT_MAX];
static _Thread_local struct {
    int count;
    int ranks[COLLD_CULPRITS_MAX], global_ranks[COLLD_CULPRITS_MAX];
} blamed;

colld_status error_set(colld_status status, const char *format, ...)
{
    char sentence[TEXT_MAX]; /* an argument may be the last error itself */
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof(sentence), format, args);
    va_end(args);
    text_clean(sentence);
    memcpy(last_error, sentence, sizeof(sentence));
    blamed.count = 0;
    return status;
}

void error_blame(int rank, int global_rank)
{
    blamed.ranks[blamed.count] = rank;
    blamed.global_ranks[blamed.count++] = global_rank;
}

int colld_last_culprits(int *ranks, int *global_ranks, int capacity)
{
    for (int i = 0; i < blamed.count && i < capacity; i++) {
        if (ranks)
            ranks[i] = blamed.ranks[i];
        if (global_ranks)
            global_ranks[i] = blamed.global_ranks[i];
    }
    return blamed.count;
}

const char *colld_last_error(void)
{
    return last_error;
}

const char *colld_status_name(colld_status status)
{
    static const char *const names[] = {
        "COLLD_OK",          "COLLD_PENDING",   "COLLD_ERR_INVALID", "COLLD_ERR_MISMATCH",
        "COLLD_ERR_TIMEOUT", "COLLD_ERR_LOST",  "COLLD_ERR_ABORTED", "COLLD_ERR_UNAVAILABLE",
        "COLLD_ERR_DENIED",  "COLLD_ERR_LIMIT", "COLLD_ERR_DEVICE",  "COLLD_ERR_UNSUPPORTED",
        "COLLD_ERR_INTERNAL"};
    return (unsigned)status <= COLLD_ERR_INTERNAL ? names[status] : "COLLD_ERR_UNKNOWN";
}

const char *colld_version(void)
{
    return COLLD_VERSION_STRING;
}
