/* The listening sockets that a service manager has passed to the daemon. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/process/sockets.h"
#include "daemon/process/systemd.h"
#include "proto/version.h"

/* Empty unless it is a listening Unix stream socket in the file system. */
static struct text path_of(int fd)
{
    struct sockaddr_un address = {0};
    struct text path = {0};
    if (sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) > 0 &&
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) == 0)
        text_set(&path, "%.*s", (int)SOCKET_PATH_MAX, address.sun_path);
    return path;
}

static bool is_pair(int clients, int control)
{
    struct text path = path_of(clients);
    text_add(&path, CONTROL_SOCKET_SUFFIX);
    return strcmp(path.chars, path_of(control).chars) == 0;
}

bool activation_take(struct activation *activation, char path[SOCKET_PATH_MAX], struct text *why)
{
    const int first = SD_LISTEN_FDS_START;
    int count = sd_listen_fds(false);
    *activation = (struct activation){-1, -1};
    if (count == 0)
        return true;
    if (count == 2 && is_pair(first, first + 1)) {
        *activation = (struct activation){first, first + 1};
    } else if (count == 2 && is_pair(first + 1, first)) {
        *activation = (struct activation){first + 1, first};
    } else {
        text_set(why, "socket activation must pass two listening Unix stream sockets, PATH and "
                      "PATH" CONTROL_SOCKET_SUFFIX);
        return false;
    }
    for (int fd = first; fd < first + count; fd++)
        fcntl(fd, F_SETFL, O_NONBLOCK);
    snprintf(path, SOCKET_PATH_MAX, "%.*s", (int)SOCKET_PATH_MAX - 1,
             path_of(activation->clients).chars);
    return true;
}
