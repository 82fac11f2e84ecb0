#include "tests/support/resets.h"

#include <dirent.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/support/text.h"

#define CONNECTIONS_MAX 256

static bool is_connected(int fd)
{
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0 &&
           info.tcpi_state == TCP_ESTABLISHED;
}

/* Duplicates the descriptors of a child's connections. */
static uint32_t take_connections(pid_t child, int connections[CONNECTIONS_MAX])
{
    struct text path;
    text_set(&path, "/proc/%d/fd", child);
    DIR *folder = opendir(path.chars);
    int process = (int)syscall(SYS_pidfd_open, child, 0);
    EXPECT(folder && process >= 0);
    uint32_t count = 0;
    for (const struct dirent *entry; count < CONNECTIONS_MAX && (entry = readdir(folder));) {
        char target[8] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, 7) < 0 ||
            strcmp(target, "socket:") != 0)
            continue;
        int fd = (int)syscall(SYS_pidfd_getfd, process, strtol(entry->d_name, NULL, 10), 0);
        if (fd >= 0 && is_connected(fd))
            connections[count++] = fd;
        else if (fd >= 0)
            close(fd);
    }
    close(process);
    closedir(folder);
    return count;
}

bool reset_connection(const struct test_daemon *daemon, uint32_t nth)
{
    int connections[CONNECTIONS_MAX];
    uint32_t count = take_connections(daemon->pid, connections);
    /* To connect to nothing drops what is unsent or unread, and sends a reset. */
    struct sockaddr nothing = {.sa_family = AF_UNSPEC};
    bool reset = count && connect(connections[nth % count], &nothing, sizeof(nothing)) == 0;
    for (uint32_t i = 0; i < count; i++)
        close(connections[i]);
    return reset;
}

long cluster_resumes(const struct cluster *cluster)
{
    static const char name[] = "\ncolld_link_resumes_total ";
    long resumes = 0;
    for (int i = 0; i < cluster->count; i++) {
        struct output output = shell("collctl --socket %s metrics", cluster->daemons[i].socket);
        const char *line = strstr(output.text, name);
        EXPECT_MSG(line, "no count of resumes in: %s", output.text);
        resumes += strtol(line + strlen(name), NULL, 10);
        free(output.text);
    }
    return resumes;
}
