#include "client/nccl/error.h"

#include <pthread.h>
#include <stdio.h>

#include "proto/support/text.h"

/* Of the whole process, since a watchdog's thread asks for it. */
static struct text last_error;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ncclResult_t result_of(colld_status status)
{
    switch (status) {
    case COLLD_OK:
        return ncclSuccess;
    case COLLD_PENDING:
        return ncclInProgress;
    case COLLD_ERR_INVALID:
        return ncclInvalidArgument;
    case COLLD_ERR_MISMATCH:
    case COLLD_ERR_UNSUPPORTED:
        return ncclInvalidUsage;
    case COLLD_ERR_TIMEOUT:
    case COLLD_ERR_LOST:
    case COLLD_ERR_ABORTED:
        return ncclRemoteError;
    case COLLD_ERR_UNAVAILABLE:
    case COLLD_ERR_DENIED:
    case COLLD_ERR_LIMIT:
        return ncclSystemError;
    case COLLD_ERR_DEVICE:
        return ncclUnhandledCudaError;
    default:
        return ncclInternalError;
    }
}

ncclResult_t report_again(ncclResult_t result, const char *sentence)
{
    pthread_mutex_lock(&lock);
    text_set(&last_error, "colld: %s", sentence);
    pthread_mutex_unlock(&lock);
    return result;
}

ncclResult_t report(ncclResult_t result, const char *format, ...)
{
    struct text sentence = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&sentence, format, args);
    va_end(args);
    text_clean(sentence.chars);
    fprintf(stderr, "colld: %s\n", sentence.chars);
    return report_again(result, sentence.chars);
}

ncclResult_t report_status(colld_status status)
{
    return status ? report(result_of(status), "%s", colld_last_error()) : ncclSuccess;
}

ncclResult_t report_null(const char *function)
{
    return report(ncclInvalidArgument, "%s: a pointer that it needs is NULL", function);
}

ncclResult_t report_no_memory(void)
{
    return report(ncclSystemError, "out of memory");
}

EXPORT(const char *, ncclGetLastError, ncclComm_t unused)
{
    static _Thread_local struct text copy;
    (void)unused;
    pthread_mutex_lock(&lock);
    copy = last_error;
    pthread_mutex_unlock(&lock);
    return copy.chars;
}

EXPORT(const char *, ncclGetErrorString, ncclResult_t result)
{
    static const char *const meanings[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "a CUDA call failed",
        [ncclSystemError] = "the colld daemon is unavailable, or a limit was reached",
        [ncclInternalError] = "internal error in colld",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "another rank is lost, is late or has aborted",
        [ncclInProgress] = "in progress",
        [ncclTimeout] = "timeout"};
    return (unsigned)result <= ncclTimeout ? meanings[result] : "unknown result";
}
