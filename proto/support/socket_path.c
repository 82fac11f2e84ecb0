#include "proto/support/socket_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/support/descriptor.h"
#include "proto/version.h"

/* A frozen daemon's backlog fills up, and connect() would then wait for ever. */
#define CONNECT_TIMEOUT_SECONDS 5

static void path_in_tmp(char path[SOCKET_PATH_MAX])
{
    snprintf(path, SOCKET_PATH_MAX, "/tmp/colld-%u/colld.sock", geteuid());
}

/* A batch job often inherits XDG_RUNTIME_DIR from a login on another host, and su from another
 * user. */
void socket_path_own(char path[SOCKET_PATH_MAX])
{
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    struct stat folder;
    if (geteuid() == 0)
        snprintf(path, SOCKET_PATH_MAX, "%s", SYSTEM_SOCKET);
    else if (runtime && *runtime == '/' && strlen(runtime) < SOCKET_PATH_MAX - 32 &&
             stat(runtime, &folder) == 0 && S_ISDIR(folder.st_mode) &&
             faccessat(AT_FDCWD, runtime, W_OK | X_OK, AT_EACCESS) == 0)
        snprintf(path, SOCKET_PATH_MAX, "%s/colld/colld.sock", runtime);
    else
        path_in_tmp(path);
}

static int fail_with(int fd, int error)
{
    if (fd >= 0)
        close(fd);
    errno = error;
    return -1;
}

static int connect_to(const char *wanted, char path[SOCKET_PATH_MAX])
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct timeval timeout = {.tv_sec = CONNECT_TIMEOUT_SECONDS};
    if (strlen(wanted) >= SOCKET_PATH_MAX)
        return fail_with(-1, ENAMETOOLONG);
    snprintf(address.sun_path, SOCKET_PATH_MAX, "%s", wanted);
    memcpy(path, address.sun_path, SOCKET_PATH_MAX);
    int fd = descriptor_lift(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)))
        return fail_with(fd, errno);
    while (connect(fd, (struct sockaddr *)&address, sizeof(address)))
        if (errno != EINTR)
            return fail_with(fd, errno);
    return fd;
}

/* Anyone can make the folder in /tmp, so the daemon behind it has to be the user's. */
static int connect_to_own(const char *own, char path[SOCKET_PATH_MAX])
{
    struct ucred daemon;
    int fd = connect_to(own, path);
    if (fd >= 0 &&
        (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)}) ||
         daemon.uid != geteuid()))
        return fail_with(fd, EPERM);
    return fd;
}

int socket_connect(const char *wanted, char path[SOCKET_PATH_MAX], struct text *why)
{
    const char *variable = secure_getenv("COLLD_SOCKET");
    char own[SOCKET_PATH_MAX] = "";
    if (!wanted && variable && *variable)
        wanted = variable;
    if (!wanted && geteuid() != 0) {
        socket_path_own(own);
        int fd = connect_to_own(own, path);
        char earlier[SOCKET_PATH_MAX]; /* the daemon may be older than the folder */
        path_in_tmp(earlier);
        if (fd < 0 && strcmp(earlier, own) != 0)
            fd = connect_to_own(earlier, path);
        if (fd >= 0)
            return fd;
    }
    wanted = wanted ? wanted : SYSTEM_SOCKET;
    int fd = connect_to(wanted, path);
    if (fd >= 0)
        return fd;
    int error = errno;
    text_set(why, "cannot reach a colld daemon at %s%s%s: %s", own, *own ? " or " : "", wanted,
             strerror(error));
    if (error == ENOENT || error == ECONNREFUSED)
        text_add(why, "; %sstart one with `colld`, or run the job under `collctl run`",
                 strcmp(wanted, SYSTEM_SOCKET) == 0 ? "check `systemctl status colld`, " : "");
    return fail_with(-1, error);
}
