#include "proto/cuda/driver.h"

#ifdef COLLD_CUDA_TOOLKIT

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define ENTRY(name, version) {"cu" #name, version, offsetof(struct cuda_driver, name)},
static const struct {
    const char *name;
    int version;
    size_t offset;
} entries[] = {EACH_CUDA_CALL(ENTRY)};

/* A process has one driver, which cannot be unloaded. */
static struct cuda_driver driver;
static _Atomic bool loaded;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

bool cuda_succeeded(CUresult result, const char *call, struct text *why)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL;
    const char *description = NULL;
    if (driver.GetErrorName && !driver.GetErrorName(result, &name) && driver.GetErrorString &&
        !driver.GetErrorString(result, &description))
        text_set(why, "%s failed: %s (%s)", call, name, description);
    else
        text_set(why, "%s failed: CUDA error %d", call, (int)result);
    return false;
}

static bool resolve(PFN_cuGetProcAddress_v12000 find, struct text *why)
{
    for (size_t i = 0; i < sizeof(entries) / sizeof(entries[0]); i++) {
        void *address = NULL;
        CUresult result = find(entries[i].name, &address, entries[i].version,
                               CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
        if (result == CUDA_ERROR_STUB_LIBRARY) {
            text_set(why, "no CUDA driver: libcuda.so.1 is the CUDA Toolkit's stub");
            return false;
        }
        if (result != CUDA_SUCCESS || !address) {
            text_set(why, "the CUDA driver lacks %s; update it", entries[i].name);
            return false;
        }
        memcpy((char *)&driver + entries[i].offset, &address, sizeof(address));
    }
    return true;
}

static bool load(struct text *why)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        text_set(why, "no CUDA driver: %s", dlerror());
        return false;
    }
    PFN_cuGetProcAddress_v12000 find = dlsym(library, "cuGetProcAddress_v2");
    if (!find)
        text_set(why, "the CUDA driver is older than CUDA 12.0; update it");
    return find && resolve(find, why) && cuda_succeeded(driver.Init(0), "cuInit", why);
}

/* A failure is not remembered, since early in a boot the GPUs may only be late. */
const struct cuda_driver *cuda_driver(struct text *why)
{
    if (loaded)
        return &driver;
    pthread_mutex_lock(&loading);
    bool usable = loaded || load(why);
    loaded = usable;
    pthread_mutex_unlock(&loading);
    return usable ? &driver : NULL;
}

#else

const struct cuda_driver *cuda_driver(struct text *why)
{
    text_set(why, "this build has no GPU support, because it was made without the CUDA Toolkit");
    return NULL;
}

#endif
