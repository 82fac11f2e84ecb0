#include "tools/collctl/embedded.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/this_host.h"
#include "proto/version.h"
#include "tools/collctl/collctl.h"

#define SYSTEM_FOLDER "/run/colld"
#define NAME_CHARS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
/* These two keep a socket's path, with its suffixes, within the kernel's limit. */
#define NAME_BYTES_MAX 24
#define TMPDIR_BYTES_MAX 36
#define POLL_US 2000
#define START_POLLS (60 * 1000000 / POLL_US)

static const char usage[] =
    "Usage: collctl embed [--name NAME] [--check] [-- FLAG...]\n\n"
    "Starts a daemon in the background, with colld's flags FLAG, unless you have one of that name\n"
    "already, and prints its socket. The daemon stops when it has had no client for 2 seconds.\n"
    "The Python package runs this where it finds no daemon. It fails on a host where colld is\n"
    "installed as a service.\n\n"
    "  --name NAME   tells the daemons of different jobs apart (default: default)\n"
    "  --check       starts nothing, and only fails if there is a service";

static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

/* A container has the host's folder mounted, and sees nothing else of a service that is down. */
static bool has_system_folder_mounted(void)
{
    struct stat folder;
    struct stat parent;
    return stat(SYSTEM_FOLDER, &folder) == 0 && stat(SYSTEM_FOLDER "/..", &parent) == 0 &&
           folder.st_dev != parent.st_dev;
}

const char *service_evidence(void)
{
    static const char *const units[] = {
        "/etc/systemd/system/colld.service", "/run/systemd/system/colld.service",
        "/usr/local/lib/systemd/system/colld.service", "/usr/lib/systemd/system/colld.service",
        "/lib/systemd/system/colld.service"};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (exists(units[i]))
            return units[i];
    if (exists(SYSTEM_SOCKET) || errno == EACCES)
        return SYSTEM_SOCKET;
    return has_system_folder_mounted() ? SYSTEM_FOLDER : NULL;
}

/* Hosts may share TMPDIR, and a socket or a lock that one of them made is of no use to another. */
static struct text folder_path(void)
{
    const char *temporary = getenv("TMPDIR");
    struct text folder;
    if (!temporary || *temporary != '/' || strlen(temporary) > TMPDIR_BYTES_MAX)
        temporary = "/tmp";
    struct text boot = {0};
    add_boot_id(&boot);
    text_set(&folder, "%s/colld-embedded-%u-%.8s", temporary, geteuid(), boot.chars);
    return folder;
}

/* Anyone can make a folder of that name first. */
static int open_folder(const char *path, struct text *why)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        text_set(why, "cannot use the folder %s: %s; set TMPDIR to another", path, strerror(errno));
    } else if (fstat(fd, &status) || status.st_uid != geteuid() || status.st_mode & 077) {
        text_set(why, "the folder %s is not yours alone; remove it, or set TMPDIR", path);
        close(fd);
        fd = -1;
    }
    return fd;
}

static bool is_served(const char *socket)
{
    int fd = socket_connect(socket, (char[SOCKET_PATH_MAX]){0}, &(struct text){0});
    return fd >= 0 && close(fd) == 0;
}

/* Returns how many embedded daemons answer, and lists their sockets. */
static size_t find_embedded(struct text *sockets)
{
    struct text folder = folder_path();
    int fd = open_folder(folder.chars, &(struct text){0});
    if (fd < 0)
        return 0;
    close(fd);
    glob_t found = {0};
    size_t count = 0;
    text_add(&folder, "/*.sock");
    if (glob(folder.chars, GLOB_NOESCAPE, NULL, &found) == 0)
        for (char **socket = found.gl_pathv; *socket; socket++)
            if (is_served(*socket))
                text_add(sockets, "%s%s", count++ ? ", " : "", *socket);
    globfree(&found);
    return count;
}

int connect_to_inspect(const char *wanted, char path[SOCKET_PATH_MAX], struct text *why)
{
    const char *variable = getenv("COLLD_SOCKET");
    int fd = socket_connect(wanted, path, why);
    if (fd >= 0 || wanted || (variable && *variable))
        return fd;
    struct text sockets = {0};
    size_t count = find_embedded(&sockets);
    if (count > 1)
        text_set(why, "%zu of your jobs have a daemon of their own; choose one with --socket: %s",
                 count, sockets.chars);
    return count == 1 ? socket_connect(sockets.chars, path, why) : -1;
}

/* A daemon that stops holds its lock for a moment after its socket has gone. */
static bool is_locked(const char *socket)
{
    struct text path;
    text_set(&path, "%s.lock", socket);
    int fd = open(path.chars, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool locked = flock(fd, LOCK_SH | LOCK_NB) != 0;
    close(fd);
    return locked;
}

/* Removes what daemons that were killed have left, since no later job has their names. */
static void sweep(struct text folder)
{
    static const char *const suffixes[] = {"", CONTROL_SOCKET_SUFFIX, ".lock"};
    glob_t found = {0};
    text_add(&folder, "/*.sock");
    if (glob(folder.chars, GLOB_NOESCAPE, NULL, &found) == 0) {
        for (char **socket = found.gl_pathv; *socket; socket++) {
            for (size_t i = 0; i < COUNT_OF(suffixes) && !is_locked(*socket); i++) {
                struct text path;
                text_set(&path, "%s%s", *socket, suffixes[i]);
                unlink(path.chars);
            }
        }
    }
    globfree(&found);
}

/* The daemon serves all ranks of the job, so it takes leave of the one that starts it. It keeps
 * only that one's standard error, for its warnings. */
static void become_daemon(const char *socket, char **flags, int flag_count)
{
    static const char *const foreign[] = {"CUDA_VISIBLE_DEVICES", "NOTIFY_SOCKET", "WATCHDOG_USEC"};
    char program[PATH_MAX];
    sibling_path("colld", program);
    const char *fixed[] = {program, "--socket",    socket,   "--idle-exit",
                           "2s",    "--log-level", "warning"};
    char **argv = xcalloc(COUNT_OF(fixed) + (size_t)flag_count + 1, sizeof(*argv));
    memcpy(argv, fixed, sizeof(fixed));
    memcpy(argv + COUNT_OF(fixed), flags, (size_t)flag_count * sizeof(*argv));
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        unsetenv(foreign[i]);
    setsid();
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    execvp(program, argv);
    _exit(complain(127, "cannot run %s: %s", program, strerror(errno)));
}

/* `*daemon` stays zero if one was there already. */
static bool ensure_daemon(const char *socket, char **flags, int flag_count, pid_t *daemon,
                          struct text *why)
{
    signal(SIGCHLD, SIG_DFL);
    for (int polls = 0; !is_served(socket); polls++) {
        if (!*daemon && !is_locked(socket) && (*daemon = fork()) == 0)
            become_daemon(socket, flags, flag_count);
        if (*daemon < 0 || (*daemon && waitpid(*daemon, NULL, WNOHANG)) || polls == START_POLLS) {
            text_set(why, "the job's own daemon did not start; %s",
                     *daemon < 0 ? strerror(errno) : "its errors are on standard error");
            return false;
        }
        usleep(POLL_US);
    }
    return true;
}

static bool embed(const char *name, char **flags, int flag_count, struct text *socket,
                  struct text *why)
{
    struct text folder = folder_path();
    mkdir(folder.chars, 0700);
    int fd = open_folder(folder.chars, why);
    if (fd < 0)
        return false;
    flock(fd, LOCK_EX); /* all ranks of a host come at once */
    sweep(folder);
    text_set(socket, "%s/%s.sock", folder.chars, name);
    pid_t daemon = 0;
    bool served = ensure_daemon(socket->chars, flags, flag_count, &daemon, why);
    close(fd);
    if (served && daemon)
        fprintf(stderr, "colld: this host has no service, so the job has started a daemon at %s\n",
                socket->chars);
    return served;
}

static bool is_allowed(struct text *why)
{
    const char *evidence = service_evidence();
    if (evidence)
        text_set(why,
                 "colld is installed as a service here (see %s), so a job may not start a daemon "
                 "of its own",
                 evidence);
    return !evidence;
}

int command_embed(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"name", required_argument, NULL, 'n'},
                                            {"check", no_argument, NULL, 'c'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *name = "default";
    bool only_checks = false;
    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (option == 'h')
            return puts(usage) < 0;
        if (option == '?')
            return EXIT_USAGE;
        name = option == 'n' ? optarg : name;
        only_checks |= option == 'c';
    }
    if (!*name || name[strspn(name, NAME_CHARS)] || strlen(name) > NAME_BYTES_MAX)
        return complain(EXIT_USAGE, "--name takes up to %d letters, digits, - and _",
                        NAME_BYTES_MAX);
    struct text socket = {0};
    struct text why;
    bool done = is_allowed(&why) &&
                (only_checks || embed(name, argv + optind, argc - optind, &socket, &why));
    struct text *answer = done ? &socket : &why;
    if (globals->json) {
        text_clean(answer->chars);
        json_print(json_pack("{ss}", done ? "socket" : "error", answer->chars), 0);
    } else if (!done) {
        complain(0, "%s", why.chars);
    } else if (!only_checks) {
        puts(socket.chars);
    }
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
