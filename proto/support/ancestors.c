#include "proto/support/ancestors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Pids may be reused while they are followed, which could make a circle. */
#define DEPTH_MAX 256

static FILE *open_part(int pid, const char *part)
{
    char path[64];
    if (pid)
        snprintf(path, sizeof(path), "/proc/%d/%s", pid, part);
    else
        snprintf(path, sizeof(path), "/proc/self/%s", part);
    return fopen(path, "re");
}

/* Returns the parent's pid, or 0. The line starts "PID (PROGRAM) STATE PARENT". */
static int read_stat(struct ancestor *ancestor)
{
    char line[128] = "";
    FILE *file = open_part(ancestor->pid, "stat");
    if (!file)
        return 0;
    size_t length = fread(line, 1, sizeof(line) - 1, file);
    fclose(file);
    const char *start = strchr(line, '(');
    const char *end = strrchr(line, ')');
    if (!start || !end || end + 4 >= line + length)
        return 0;
    snprintf(ancestor->program, sizeof(ancestor->program), "%.*s", (int)(end - start - 1),
             start + 1);
    return (int)strtol(end + 4, NULL, 10);
}

bool ancestor_next(struct ancestor *ancestor)
{
    *ancestor = (struct ancestor){.pid = read_stat(ancestor), .depth = ancestor->depth + 1};
    if (!ancestor->pid || ancestor->depth > DEPTH_MAX)
        return false;
    read_stat(ancestor);
    return true;
}

/* Of a file's NUL-ended strings, finds the first that starts with `prefix` and ends or goes on with
 * `mark`. Returns the one that is `skip` strings later, to be freed; or NULL. */
static char *find_string(int pid, const char *part, const char *prefix, char mark, int skip)
{
    FILE *file = open_part(pid, part);
    if (!file)
        return NULL;
    char *string = NULL;
    size_t capacity = 0;
    size_t length = strlen(prefix);
    bool seen = false;
    while (skip >= 0 && getdelim(&string, &capacity, '\0', file) > 0) {
        seen |= strncmp(string, prefix, length) == 0 && string[length] == mark;
        skip -= seen;
    }
    fclose(file);
    if (skip < 0)
        return string;
    free(string);
    return NULL;
}

bool ancestor_shares(const struct ancestor *ancestor, const char *variable)
{
    const char *own = secure_getenv(variable);
    char *setting = find_string(ancestor->pid, "environ", variable, '=', 0);
    bool shares = own && setting && strcmp(setting + strlen(variable) + 1, own) == 0;
    free(setting);
    return shares;
}

bool ancestor_option(const struct ancestor *ancestor, const char *option, struct text *value)
{
    char *argument = find_string(ancestor->pid, "cmdline", option, '\0', 1);
    if (!argument)
        return false;
    text_set(value, "%s", argument);
    free(argument);
    return true;
}
