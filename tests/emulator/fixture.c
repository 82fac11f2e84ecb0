#include "tests/emulator/fixture.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

const struct cuda_driver *cuda;

void expect_result(const char *file, int line, const char *call, CUresult got, CUresult wanted)
{
    if (got != wanted)
        expect_failed(file, line, "%s gave %d, not %d", call, got, wanted);
}

struct emulator *fixture_start(bool hostile)
{
    struct emulator *emulator = emulator_start(hostile);
    setenv("EMULATOR_LEAKS", "0", 1);
    setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3", 1);
    return emulator;
}

CUcontext fixture_use(int ordinal)
{
    struct text why;
    CUcontext context;
    cuda = cuda_driver(&why);
    EXPECT_MSG(cuda, "%s", why.chars);
    OK(DevicePrimaryCtxRetain(&context, ordinal));
    OK(CtxSetCurrent(context));
    return context;
}

void fixture_hush(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
}
