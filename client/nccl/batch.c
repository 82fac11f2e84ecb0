#include "client/nccl/batch.h"

#include <stdlib.h>

struct task {
    STAILQ_ENTRY(task) node;
    const char *function;
    task_function *run;
    ncclComm_t handle, *out;
};

static _Thread_local struct {
    unsigned depth;
    ncclResult_t error;
    struct calls calls;
    STAILQ_HEAD(, task) tasks;
} batch;

void batch_begin(void)
{
    if (batch.depth++)
        return;
    batch.error = ncclSuccess;
    STAILQ_INIT(&batch.calls);
    STAILQ_INIT(&batch.tasks);
}

static ncclResult_t run_tasks(void)
{
    ncclResult_t result = ncclSuccess;
    for (struct task *task; (task = STAILQ_FIRST(&batch.tasks)); free(task)) {
        STAILQ_REMOVE_HEAD(&batch.tasks, node);
        struct comm *comm = comm_enter(task->function, task->handle);
        result = result_merge(result, comm ? task->run(comm, task->out) : ncclInvalidArgument);
    }
    return result;
}

ncclResult_t batch_end(ncclResult_t result)
{
    batch.error = result_merge(batch.error, result);
    if (batch.depth > 1) {
        batch.depth--;
        return result;
    }
    if (batch.error)
        calls_drop(&batch.calls);
    result = result_merge(batch.error, calls_run(&batch.calls));
    result = result_merge(result, run_tasks()); /* within the batch, since a task may add another */
    batch.depth = 0;
    return result;
}

ncclResult_t batch_add_call(const struct call *call)
{
    struct call *copy = malloc(sizeof(*copy));
    if (!copy)
        return report_no_memory();
    *copy = *call;
    STAILQ_INSERT_TAIL(&batch.calls, copy, node);
    return ncclSuccess;
}

ncclResult_t batch_add_task(const char *function, task_function *run, ncclComm_t handle,
                            ncclComm_t *out)
{
    struct task *task = malloc(sizeof(*task));
    batch_begin();
    if (!task)
        return batch_end(report_no_memory());
    *task = (struct task){.function = function, .run = run, .handle = handle, .out = out};
    STAILQ_INSERT_TAIL(&batch.tasks, task, node);
    return batch_end(ncclSuccess);
}

EXPORT(ncclResult_t, ncclGroupStart, void)
{
    batch_begin();
    return ncclSuccess;
}

EXPORT(ncclResult_t, ncclGroupEnd, void)
{
    if (!batch.depth)
        return report(ncclInvalidUsage, "%s: this thread is not in a group", __func__);
    return batch_end(ncclSuccess);
}

/* It stands for ncclGroupEnd(), so it must end the group all the same. */
EXPORT(ncclResult_t, ncclGroupSimulateEnd, void *estimate)
{
    (void)estimate;
    ncclResult_t result = report(
        ncclInvalidUsage, "%s is not supported, and the group's calls are dropped", __func__);
    return batch.depth ? batch_end(result) : result;
}
