#include "tools/collctl/host_list.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/address.h"
#include "daemon/base/util.h"
#include "tools/collctl/collctl.h"

/* As many as a daemon takes. */
#define HOSTS_MAX 4096
#define DIGITS_MAX 9

static bool add_name(struct host_list *list, const char *name)
{
    struct endpoint endpoint;
    if (!endpoint_parse(&endpoint, name) || !endpoint.port)
        return complain(false, "\"%s\" is not of the form host[:port]", name);
    if (list->count == HOSTS_MAX)
        return complain(false, "--hosts takes at most %d hosts", HOSTS_MAX);
    list->names = xrealloc(list->names, list->count + 1, sizeof(char *));
    list->names[list->count++] = xstrdup(name);
    return true;
}

/* Returns the number of its digits, or zero if there is no such number. */
static int take_number(const char **at, unsigned long *number)
{
    size_t digits = strspn(*at, "0123456789");
    *number = strtoul(*at, NULL, 10);
    *at += digits;
    return digits <= DIGITS_MAX ? (int)digits : 0;
}

/* Brackets hold ranges, as in Slurm, unless they open the name: then they hold an IPv6 address. */
static bool expand(struct host_list *list, const char *pattern)
{
    const char *open = strchr(pattern + 1, '[');
    if (!open)
        return add_name(list, pattern);
    const char *close = strchr(open, ']');
    for (const char *at = open; at != close;) {
        unsigned long first;
        at++;
        int width = take_number(&at, &first);
        unsigned long last = first;
        if (*at == '-') {
            at++;
            width = take_number(&at, &last) ? width : 0;
        }
        if (!close || !width || last < first || (*at != ',' && at != close))
            return complain(false, "\"%s\" has a bad range; write it as in node[1-4,07]", pattern);
        for (unsigned long number = first; number <= last; number++) {
            struct text name;
            text_set(&name, "%.*s%0*lu%s", (int)(open - pattern), pattern, width, number,
                     close + 1);
            if (!expand(list, name.chars))
                return false;
        }
    }
    return true;
}

static bool add_patterns(struct host_list *list, const char *text)
{
    while (*text) {
        int length = 0;
        for (bool within = false; text[length] && !isspace((unsigned char)text[length]); length++) {
            within = text[length] == '[' || (within && text[length] != ']');
            if (text[length] == ',' && !within)
                break;
        }
        struct text pattern;
        text_set(&pattern, "%.*s", length, text);
        if (pattern.length < (size_t)length)
            return complain(false, "\"%.40s...\" is too long; split it", text);
        if (length && !expand(list, pattern.chars))
            return false;
        text += length + (text[length] != '\0');
    }
    return true;
}

static bool add_file(struct host_list *list, const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    bool valid = true;
    while (file && valid && getline(&line, &capacity, file) >= 0) {
        line[strcspn(line, "#")] = '\0';
        valid = add_patterns(list, line);
    }
    if (!file || ferror(file))
        valid = complain(false, "cannot read %s: %s", path, strerror(errno));
    free(line);
    if (file)
        fclose(file);
    return valid;
}

bool host_list_add(struct host_list *list, const char *text)
{
    size_t before = list->count;
    if (!(*text == '@' ? add_file(list, text + 1) : add_patterns(list, text)))
        return false;
    return list->count > before || complain(false, "--hosts \"%s\" names no host", text);
}

void host_list_fini(struct host_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
}
