/* The process's state: settings, the way into and out of a call, faults, handles and leaks. */
#include "tests/emulator/cuda/driver.h"

#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/cuda/queue.h"

struct driver driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const char *const kind_names[EMULATOR_KINDS] = {
    "context",      "stream",     "event",         "module",      "graph",  "allocation",
    "pinned range", "IPC import", "memory handle", "reservation", "mapping"};
static void *handles[EMULATOR_KINDS];
static bool leaks_fail;
static int exit_status;
static _Thread_local const char *call_name = "a stream";

static void report(const char *what, const char *format, va_list args)
{
    char message[256];
    vsnprintf(message, sizeof(message), format, args);
    fprintf(stderr, "emulated CUDA, pid %d: %s in %s: %s\n", getpid(), what, call_name, message);
}

void undefined(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report("undefined behaviour", format, args);
    va_end(args);
    abort();
}

CUresult poison(CUresult error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    report("fault", format, args);
    va_end(args);
    if (!driver.self->poison)
        driver.self->poison = error;
    queue_wake();
    return error;
}

/* SplitMix64. */
uint64_t random_next(void)
{
    uint64_t value = driver.random += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

void count_new(enum emulator_kind kind)
{
    driver.self->created[kind]++;
    driver.self->live[kind]++;
}

void count_gone(enum emulator_kind kind)
{
    driver.self->live[kind]--;
}

static int compare_handles(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *object_new(enum emulator_kind kind, size_t bytes)
{
    void *object = zeroed(bytes);
    if (!tsearch(object, &handles[kind], compare_handles))
        abort();
    count_new(kind);
    return object;
}

void *object_check(enum emulator_kind kind, void *handle)
{
    if (!tfind(handle, &handles[kind], compare_handles))
        undefined("%p is no %s", handle, kind_names[kind]);
    return handle;
}

void object_retire(enum emulator_kind kind, void *handle)
{
    tdelete(object_check(kind, handle), &handles[kind], compare_handles);
    count_gone(kind);
}

static bool is_sticky(int error)
{
    return error == CUDA_ERROR_ILLEGAL_ADDRESS || error == CUDA_ERROR_LAUNCH_TIMEOUT ||
           error == CUDA_ERROR_ASSERT || error == CUDA_ERROR_ECC_UNCORRECTABLE ||
           error == 226 /* contained */ || error == 721 /* a leak of tensor memory */ ||
           error == CUDA_ERROR_MPS_CLIENT_TERMINATED ||
           (error >= CUDA_ERROR_HARDWARE_STACK_ERROR && error <= CUDA_ERROR_LAUNCH_FAILED);
}

static CUresult injected_fault(const char *name)
{
    struct emulator_process *self = driver.self;
    size_t length = strcspn(name, "_"); /* without "_v2" */
    if (self->fail_times <= 0 || strncmp(name, self->fail_call, length) != 0 ||
        self->fail_call[length])
        return CUDA_SUCCESS;
    if (self->fail_after > 0) {
        self->fail_after--;
        return CUDA_SUCCESS;
    }
    self->fail_times--;
    if (is_sticky(self->fail_result)) {
        self->poison = self->fail_result;
        queue_wake();
    }
    return self->fail_result;
}

static bool blocks_a_worker(const char *name)
{
    static const char *const prefixes[] = {
        "cuMemAlloc",          "cuMemFree",    "cuMemHostAlloc", "cuMemHostRegister",
        "cuMemHostUnregister", "cuStreamSync", "cuEventSync",    "cuCtxSync"};
    char thread[16] = "";
    for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            pthread_getname_np(pthread_self(), thread, sizeof(thread));
    return strstr(thread, "colld-worker");
}

CUresult call_enter(const char *name, enum needs needs)
{
    pthread_mutex_lock(&driver.lock);
    call_name = name;
    if (!driver.ready || !driver.visible)
        return CUDA_ERROR_NOT_INITIALIZED;
    driver.self->blocking_on_workers += blocks_a_worker(name);
    CUresult fault = injected_fault(name);
    if (fault || needs == NEEDS_INIT)
        return fault;
    if (driver.self->poison || needs == NEEDS_HEALTH)
        return driver.self->poison;
    if (!context_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context_current()->dead)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return needs == NEEDS_NO_CAPTURE ? capture_check_unsafe_call() : CUDA_SUCCESS;
}

CUresult call_leave(CUresult result)
{
    pthread_mutex_unlock(&driver.lock);
    return (int)result == EMULATOR_IGNORE ? CUDA_SUCCESS : result;
}

long setting(const char *name, long fallback)
{
    const char *value = getenv(name);
    return value && *value ? strtol(value, NULL, 0) : fallback;
}

static int open_state(void)
{
    static struct emulator_process alone;
    const char *path = getenv("EMULATOR_STATE");
    driver.self = &alone;
    if (!path)
        return 0;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    driver.shared = mmap(NULL, sizeof(*driver.shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (driver.shared == MAP_FAILED)
        undefined("cannot map EMULATOR_STATE, %s", path);
    close(fd);
    int index = driver.shared->count++;
    if (index >= EMULATOR_PROCESSES_MAX)
        undefined("more than %d processes share EMULATOR_STATE", EMULATOR_PROCESSES_MAX);
    driver.self = &driver.shared->processes[index];
    return index;
}

/* Processes that start one after another each get another GPU as ordinal 0. */
static void choose_gpus(int turn)
{
    int gpus = (int)setting("EMULATOR_GPUS", 4);
    gpus = gpus < EMULATOR_GPUS_MAX ? gpus : EMULATOR_GPUS_MAX;
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (; driver.visible < gpus; driver.visible++) {
        long gpu = (turn + (turn / gpus % 2 ? gpus - driver.visible : driver.visible)) % gpus;
        if (list) {
            char *end;
            gpu = strtol(list, &end, 10);
            if (end == list || gpu < 0 || gpu >= gpus || ordinal_of((int)gpu) >= 0)
                return;
            list = end + (*end == ',');
        }
        driver.gpu_of[driver.visible] = (int)gpu;
    }
}

/* CALL:RESULT[:AFTER[:TIMES]] */
static void read_fault(void)
{
    struct emulator_process *self = driver.self;
    char *at = getenv("EMULATOR_FAIL");
    if (!at)
        return;
    int length = (int)strcspn(at, ":");
    snprintf(self->fail_call, sizeof(self->fail_call), "%.*s", length, at);
    at += length;
    self->fail_result = *at ? (int)strtol(at + 1, &at, 10) : CUDA_ERROR_UNKNOWN;
    self->fail_after = *at ? (int)strtol(at + 1, &at, 10) : 0;
    self->fail_times = *at ? (int)strtol(at + 1, &at, 10) : INT_MAX;
}

static void forget_in_child(void)
{
    pthread_mutex_init(&driver.lock, NULL);
    driver.ready = false;
    driver.forked = true;
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    exit_status = status;
}

/* Contexts are left out: programs keep the primary one to the end. */
__attribute__((destructor)) static void check_leaks(void)
{
    if (!driver.ready || !leaks_fail || exit_status || driver.self->poison)
        return;
    bool leaked = false;
    for (int kind = EMULATOR_STREAM; kind < EMULATOR_KINDS; kind++) {
        unsigned long long live = driver.self->live[kind];
        if (live)
            fprintf(stderr, "emulated CUDA, pid %d: leak: %s x %llu\n", getpid(), kind_names[kind],
                    live);
        leaked |= live != 0;
    }
    if (leaked) {
        fflush(NULL);
        _exit(EMULATOR_LEAK_STATUS);
    }
}

/* A process that cannot see the pipes runs without it, and is not told. */
static bool finds_mps(void)
{
    char path[PATH_MAX];
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    return folder && snprintf(path, sizeof(path), "%s/control", folder) > 0 &&
           access(path, F_OK) == 0;
}

static void start(void)
{
    int index = open_state();
    driver.hostile = setting("EMULATOR_HOSTILE", 0);
    driver.exclusive = setting("EMULATOR_EXCLUSIVE", 0);
    driver.dry = setting("EMULATOR_DRY", 0);
    driver.mps = finds_mps();
    driver.user = geteuid();
    driver.lying_peers = setting("EMULATOR_LYING_PEERS", 0);
    driver.random = (uint64_t)setting("EMULATOR_SEED", 1) << 16 ^ (uint64_t)index;
    leaks_fail = setting("EMULATOR_LEAKS", 0);
    choose_gpus(driver.shared ? index : getpid());
    read_fault();
    pthread_atfork(NULL, NULL, forget_in_child);
    on_exit(note_exit, NULL);
    queue_start();
    driver.self->pid = getpid();
    driver.ready = true;
}

CUresult cuInit(unsigned Flags)
{
    pthread_mutex_lock(&driver.lock);
    call_name = __func__;
    if (Flags || driver.forked)
        return call_leave(Flags ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_NOT_INITIALIZED);
    if (!driver.ready)
        start();
    return call_leave(driver.visible ? injected_fault(__func__) : CUDA_ERROR_NO_DEVICE);
}

void cuEmulatorExpectLaunches(int change)
{
    pthread_mutex_lock(&driver.lock);
    driver.launches_due += change;
    pthread_mutex_unlock(&driver.lock);
}

void check_no_launch_is_due(void)
{
    if (driver.launches_due)
        undefined("this can deadlock, as NCCL has launched only some of a group's kernels");
}
