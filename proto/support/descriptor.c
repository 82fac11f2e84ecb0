#include "proto/support/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

/* A limit above this is a container's way of saying none. */
#define DESCRIPTORS_MAX (1U << 20)

void descriptor_hold_standard(void)
{
    int fd;
    do
        fd = open("/", O_PATH | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int descriptor_lift(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int lifted = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno;
    close(fd);
    errno = error;
    return lifted;
}

uint32_t descriptor_share(uint32_t parts)
{
    struct rlimit limit = {DESCRIPTORS_MAX};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (uint32_t)howmany(MIN(limit.rlim_cur, DESCRIPTORS_MAX), parts);
}

bool descriptor_is_too_many(int fd, uint32_t count)
{
    return (uint32_t)fd >= 3 * descriptor_share(4) && count >= descriptor_share(64);
}
