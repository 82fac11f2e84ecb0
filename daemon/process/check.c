#include "daemon/process/check.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/device/nccl/nccl.h"
#include "daemon/process/ports.h"

static bool check_folder(const char *setting, const char *path, struct text *why)
{
    struct stat status;
    int error = stat(path, &status) ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    if (error)
        text_set(why, "%s needs the folder %s: %s", setting, path, strerror(error));
    return !error;
}

/* The daemon makes the socket's own folder, and none above it. */
static bool check_socket(const char *path, struct text *why)
{
    struct stat status;
    struct text folder;
    text_set(&folder, "%s", path);
    if (lstat(path, &status) || S_ISSOCK(status.st_mode))
        return check_folder("socket", dirname(dirname(folder.chars)), why);
    text_set(why, "%s exists and is not a socket; it was left alone", path);
    return false;
}

bool settings_check(const struct loaded_config *loaded, bool strict, struct text *why)
{
    const struct config *config = &loaded->config;
    if (loaded->unknown_user.length && strict) {
        *why = loaded->unknown_user;
        return false;
    }
    if (loaded->unknown_user.length)
        log_warning("%s", loaded->unknown_user.chars);
    return check_socket(config->socket, why) &&
           (!*config->state_dir || check_folder("state_dir", config->state_dir, why)) &&
           (!config->tuning.prefers_nccl || nccl_engine_check(why)) &&
           ((!strict && !*config->listen) ||
            (ports_check(config, why) && certificates_check(config, strict, why)));
}
