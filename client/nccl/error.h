/* NCCL's results, and the sentences behind them. */
#pragma once

#include "client/nccl/abi.h"
#include "colld.h"

ncclResult_t result_of(colld_status status);
/* Prints the sentence, keeps it for ncclGetLastError(), and returns `result`. Most programs show
 * only the result's name, so no error is silent. */
ncclResult_t report(ncclResult_t result, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The same with libcolld's sentence, unless the status is COLLD_OK. */
ncclResult_t report_status(colld_status status);
/* Only keeps a sentence that has been printed before. */
ncclResult_t report_again(ncclResult_t result, const char *sentence);
ncclResult_t report_null(const char *function);
ncclResult_t report_no_memory(void);

/* The first error of the two, or else ncclInProgress if either is. */
static inline ncclResult_t result_merge(ncclResult_t first, ncclResult_t second)
{
    return second && (!first || first == ncclInProgress) ? second : first;
}
