#include "daemon/config/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/log.h"

/* Editors' backups and the leftovers of package managers are not. */
static int is_settings(const struct dirent *entry)
{
    return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

/* Beside a file in a place like /tmp, anyone can make the folder. */
static bool is_a_strangers(const struct stat *folder, const char *file)
{
    struct stat beside;
    return folder->st_uid != 0 && folder->st_uid != geteuid() &&
           (stat(file, &beside) || folder->st_uid != beside.st_uid);
}

bool config_folder_read(const char *file, config_file_fn *read, void *user, struct text *why)
{
    const char *slash = strrchr(file, '/');
    struct text folder;
    struct stat status;
    text_set(&folder, "%.*sconf.d", slash ? (int)(slash + 1 - file) : 0, file);
    if (lstat(folder.chars, &status) || S_ISREG(status.st_mode))
        return true;
    if (is_a_strangers(&status, file)) {
        log_warning("%s is not read, because it belongs to uid %u; give it to the owner of %s",
                    folder.chars, status.st_uid, file);
        return true;
    }
    struct dirent **entries;
    int count = scandir(folder.chars, &entries, is_settings, by_name);
    if (count < 0) {
        text_set(why, "cannot read %s: %s", folder.chars, strerror(errno));
        return false;
    }
    bool valid = true;
    for (int i = 0; i < count; i++) {
        struct text path;
        text_set(&path, "%s/%s", folder.chars, entries[i]->d_name);
        valid = valid && read(user, path.chars, why);
        free(entries[i]);
    }
    free(entries);
    return valid;
}
