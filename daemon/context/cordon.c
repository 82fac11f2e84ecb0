#include "daemon/context/cordon.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/base/log.h"

static struct text path_of(const struct cordon *cordon)
{
    struct text path;
    text_set(&path, "%s/cordon", cordon->folder);
    return path;
}

void cordon_init(struct cordon *cordon, const char *folder)
{
    *cordon = (struct cordon){folder};
    struct text path = path_of(cordon);
    if (!*folder || access(path.chars, F_OK))
        return;
    char line[2 * CORDON_REASON_MAX] = "";
    FILE *file = fopen(path.chars, "re");
    if (file && fgets(line, sizeof(line), file))
        line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
    text_set(&cordon->note, "%s", *line ? line : "by a file in state_dir");
    text_clean(cordon->note.chars);
    log_warning("this host is cordoned %s; `collctl uncordon` ends that", cordon->note.chars);
}

static bool save(const struct cordon *cordon)
{
    FILE *file = fopen(path_of(cordon).chars, "we");
    if (!file)
        return false;
    fprintf(file, "%s\n", cordon->note.chars);
    return fclose(file) == 0;
}

bool cordon_set(struct cordon *cordon, uint32_t uid, const char *reason, struct text *why)
{
    if (!cordon->note.length || *reason) {
        char when[32];
        strftime(when, sizeof(when), "%F %R UTC", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
        text_set(&cordon->note, "by uid %u at %s%s%s", uid, when, *reason ? ": " : "", reason);
        text_clean(cordon->note.chars);
        log_info("cordoned %s", cordon->note.chars);
    }
    if (!*cordon->folder)
        text_set(why, "a restart will end the cordon, because the daemon has no state_dir");
    else if (!save(cordon))
        text_set(why, "a restart may end the cordon: cannot write %s: %s", path_of(cordon).chars,
                 strerror(errno));
    else
        return true;
    return false;
}

bool cordon_lift(struct cordon *cordon, struct text *why)
{
    if (cordon->note.length)
        log_info("uncordoned");
    cordon->note = (struct text){0};
    struct text path = path_of(cordon);
    if (!*cordon->folder || unlink(path.chars) == 0 || errno == ENOENT)
        return true;
    text_set(why, "a restart will bring the cordon back: cannot remove %s: %s", path.chars,
             strerror(errno));
    return false;
}

/* To refuse the rest of a group that has begun to form would only leave its first ranks waiting.
 * Newcomers do not wait for each other. */
static bool is_awaited_by(const struct join *join, const struct join_request *request)
{
    const struct join_request *other = &join->request;
    return !join->formed && !other->is_newcomer && !request->is_newcomer &&
           other->scope == request->scope && strcmp(other->name, request->name) == 0;
}

/* A process may have several connections. */
static bool is_same_job(const struct join *join, const struct join_request *request)
{
    const struct join_request *other = &join->request;
    return other->uid == request->uid &&
           ((request->pid && other->pid == request->pid) || is_awaited_by(join, request));
}

bool cordon_admits(const struct cordon *cordon, const struct forming *forming,
                   const struct join_request *request)
{
    if (!cordon->note.length || request->has_other_groups)
        return true;
    list_each (node, &forming->joins)
        if (is_same_job(container_of(node, struct join, node), request))
            return true;
    return false;
}
