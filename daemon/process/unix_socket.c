#include "daemon/process/unix_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/support/socket_path.h"

static struct text lock_path(const char *path)
{
    struct text name;
    text_set(&name, "%s.lock", path);
    return name;
}

static int give_up(int fd, struct text *why, const char *what, const char *path)
{
    text_set(why, "cannot %s %s: %s", what, path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

int unix_socket_lock(const char *path, struct text *why)
{
    struct text name = lock_path(path);
    struct text folder = name;
    mkdir(dirname(folder.chars), geteuid() == 0 ? 0755 : 0700);
    for (;;) {
        struct stat held;
        struct stat named;
        int fd = open(name.chars, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
            return give_up(fd, why, "create", name.chars);
        if (flock(fd, LOCK_EX | LOCK_NB)) {
            text_set(why, "another daemon is serving %s; stop it, or pass a different --socket",
                     path);
            close(fd);
            return -1;
        }
        /* A daemon that was stopping may have removed the file in between. */
        if (fstat(fd, &held) == 0 && stat(name.chars, &named) == 0 && held.st_ino == named.st_ino)
            return fd;
        close(fd);
    }
}

void unix_socket_unlock(const char *path, int lock)
{
    unlink(lock_path(path).chars);
    close(lock);
}

/* The lock does not show a socket that a service manager holds. */
static bool is_served(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, SOCKET_PATH_MAX, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool served = connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno == EAGAIN;
    close(fd);
    return served;
}

int unix_socket_listen(const char *path, struct text *why)
{
    struct stat old;
    if (lstat(path, &old) == 0 && !S_ISSOCK(old.st_mode)) {
        text_set(why, "%s exists and is not a socket; it was left alone", path);
        return -1;
    }
    if (is_served(path)) {
        text_set(why,
                 "another daemon, or systemd for one, is serving %s; stop it, or pass a different "
                 "--socket",
                 path);
        return -1;
    }
    struct sockaddr_un draft = {.sun_family = AF_UNIX};
    snprintf(draft.sun_path, SOCKET_PATH_MAX, "%s~", path);
    if (lstat(draft.sun_path, &old) == 0 && S_ISSOCK(old.st_mode))
        unlink(draft.sun_path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&draft, sizeof(draft)))
        return give_up(fd, why, "create the socket", path);
    /* Anyone who can reach the folder may connect; groups belong to their users. */
    if (chmod(draft.sun_path, 0666) || listen(fd, SOMAXCONN) || rename(draft.sun_path, path)) {
        give_up(fd, why, "listen on", path);
        unlink(draft.sun_path);
        return -1;
    }
    return fd;
}
