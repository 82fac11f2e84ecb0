/* The rest of what NVIDIA's library exports. A program that links to one of these must still load,
 * and gets an error if it calls it. To ignore arguments is harmless in the C ABI, so none is
 * declared. */
#include "client/nccl/error.h"

#define DEVICE_API "NCCL's device API"
#define ONE_SIDED "one-sided calls"
#define PARAMETERS "NCCL's parameters"

static ncclResult_t refuse(const char *function, const char *feature)
{
    return report(ncclInvalidUsage, "%s is not supported: colld's libnccl.so.2 does not have %s",
                  function, feature);
}

#define REFUSE(name, feature)                                                                      \
    EXPORT(ncclResult_t, name, void)                                                               \
    {                                                                                              \
        return refuse(#name, feature);                                                             \
    }
/* For a function that cannot return a result. */
#define REFUSE_WITH(type, name, ...)                                                               \
    EXPORT(type, name, void)                                                                       \
    {                                                                                              \
        refuse(#name, DEVICE_API);                                                                 \
        return (type){__VA_ARGS__};                                                                \
    }

REFUSE(ncclCommMemStats, "memory of a communicator's own; see `collctl devices`")
REFUSE(ncclCommResume, "communicators that can be suspended")
REFUSE(ncclCommSuspend, "communicators that can be suspended")

REFUSE(ncclPutSignal, ONE_SIDED)
REFUSE(ncclSignal, ONE_SIDED)
REFUSE(ncclWaitSignal, ONE_SIDED)
REFUSE(ncclWinGetUserPtr, "windows")

REFUSE(ncclCftBarrierCreateRequirement, DEVICE_API)
REFUSE(ncclDevCommCreate, DEVICE_API)
REFUSE(ncclDevCommDestroy, DEVICE_API)
REFUSE(ncclGetCftDeviceLeInfo, DEVICE_API)
REFUSE(ncclGetLsaDevicePointer, DEVICE_API)
REFUSE(ncclGetLsaMultimemDevicePointer, DEVICE_API)
REFUSE(ncclGetMultimemDeviceLeInfo, DEVICE_API)
REFUSE(ncclGetMultimemDevicePointer, DEVICE_API)
REFUSE(ncclGetPeerDeviceLeInfo, DEVICE_API)
REFUSE(ncclGetPeerDevicePointer, DEVICE_API)
REFUSE(ncclGinBarrierCreateRequirement, DEVICE_API)
REFUSE(ncclGinInboxA2ACreateRequirement, DEVICE_API)
REFUSE(ncclGinOutboxCreateRequirement, DEVICE_API)
REFUSE(ncclLLA2ACreateRequirement, DEVICE_API)
REFUSE(ncclLsaBarrierCreateRequirement, DEVICE_API)
REFUSE_WITH(int, ncclLLA2ACalcSlots, -1)
REFUSE_WITH(int, ncclTeamRankToLsa, -1)
REFUSE_WITH(struct team, ncclTeamCft, 0)
REFUSE_WITH(struct team, ncclTeamCftMultimem, 0)
REFUSE_WITH(struct team, ncclTeamLsa, 0)
REFUSE_WITH(struct team, ncclTeamRail, 0)

REFUSE(ncclParamBind, PARAMETERS)
REFUSE(ncclParamGet, PARAMETERS)
REFUSE(ncclParamGetAllParameterKeys, PARAMETERS)
REFUSE(ncclParamGetI8, PARAMETERS)
REFUSE(ncclParamGetI16, PARAMETERS)
REFUSE(ncclParamGetI32, PARAMETERS)
REFUSE(ncclParamGetI64, PARAMETERS)
REFUSE(ncclParamGetParameter, PARAMETERS)
REFUSE(ncclParamGetStr, PARAMETERS)
REFUSE(ncclParamGetU8, PARAMETERS)
REFUSE(ncclParamGetU16, PARAMETERS)
REFUSE(ncclParamGetU32, PARAMETERS)
REFUSE(ncclParamGetU64, PARAMETERS)

EXPORT(void, ncclParamDumpAll, void)
{
    refuse(__func__, PARAMETERS);
}

/* These read NCCL_DEBUG again, which the front never does. */
EXPORT(void, ncclResetDebugInit, void)
{
}

EXPORT(void, ncclResetDebugInitInternal, void)
{
}

EXPORT(ncclResult_t, ncclSetEncryption, const struct encryption_config *config)
{
    if (!config || config->header.magic != VERSIONED_MAGIC || !HAS_FIELD(config, mode))
        return report(ncclInvalidArgument,
                      "%s: the config must start as NCCL_ENCRYPTION_CONFIG_INITIALIZER", __func__);
    return config->mode ? refuse(__func__, "sockets of its own; give the daemons certificates")
                        : ncclSuccess;
}
