#include "daemon/device/nccl/library.h"

#include <dlfcn.h>
#include <pthread.h>

#include "proto/nccl_front.h"

/* The first in which a communicator that does not block can be aborted at any moment. */
#define OLDEST_VERSION NCCL_VERSION(2, 18, 0)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct nccl nccl;
static struct text failure;

static void *find(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    if (!symbol)
        text_set(&failure, "libnccl.so.2 has no %s; NCCL 2.18 or later is needed", name);
    return symbol;
}

static void load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        text_set(&failure, "cannot load NCCL: %s", dlerror());
        return;
    }
    if (dlsym(library, NCCL_FRONT_MARK)) {
        text_set(&failure, "libnccl.so.2 is colld's own, which needs a daemon to run on; keep it "
                           "out of the daemon's LD_PRELOAD and LD_LIBRARY_PATH");
        return;
    }
#define NCCL_FIND(name) nccl.name = (__typeof__(nccl.name))find(library, "nccl" #name);
    EACH_NCCL_CALL(NCCL_FIND)
#undef NCCL_FIND
    int version = 0;
    if (!failure.length && (nccl.GetVersion(&version) != ncclSuccess || version < OLDEST_VERSION))
        text_set(&failure, "libnccl.so.2 has version code %d; NCCL 2.18 or later is needed",
                 version);
}

const struct nccl *nccl_library(struct text *why)
{
    pthread_once(&once, load);
    if (!failure.length)
        return &nccl;
    *why = failure;
    return NULL;
}

bool nccl_check(ncclResult_t result, const char *call, struct text *why)
{
    if (result == ncclSuccess || result == ncclInProgress)
        return true;
    const char *detail = nccl.GetLastError(NULL);
    text_set(why, "%s failed: %s", call, nccl.GetErrorString(result));
    if (detail && *detail)
        text_add(why, " (%s)", detail);
    return false;
}
