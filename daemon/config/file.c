#include "daemon/config/file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

#define FILE_MAX ((size_t)1 << 20)
#define SPACES " \t\f\v"

/* What word processors and web pages put in place of plain characters. */
static const struct {
    const char *fancy, *plain;
} lookalikes[] = {
    {"\xef\xbb\xbf", ""}, {"\u200b", ""},   {"\u00a0", " "}, {"\u202f", " "},
    {"\u201c", "\""},     {"\u201d", "\""}, {"\u2018", "'"}, {"\u2019", "'"},
    {"\r\n", "\n"},       {"\r", "\n"},     {"\x1a", ""},
};

static void make_plain(char *text)
{
    char *out = text;
    while (*text) {
        size_t i = 0;
        while (i < COUNT_OF(lookalikes) &&
               strncmp(text, lookalikes[i].fancy, strlen(lookalikes[i].fancy)) != 0)
            i++;
        if (i == COUNT_OF(lookalikes)) {
            *out++ = *text++;
            continue;
        }
        text += strlen(lookalikes[i].fancy);
        if (*lookalikes[i].plain)
            *out++ = *lookalikes[i].plain;
    }
    *out = '\0';
}

/* Replaces `*text`. What is not valid UTF-16 stays, and is refused for its zero bytes. */
static void convert_utf16(char **text, size_t *bytes)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return;
    char *converted = xcalloc(2, *bytes);
    char *in = *text;
    char *out = converted;
    if (iconv(converter, &in, &(size_t){*bytes}, &out, &(size_t){2 * *bytes - 1}) == (size_t)-1) {
        free(converted);
    } else {
        free(*text);
        *text = converted;
        *bytes = (size_t)(out - converted);
    }
    iconv_close(converter);
}

static char *read_text(const char *path, struct text *why)
{
    FILE *file = fopen(path, "re");
    char *text = xcalloc(1, FILE_MAX + 1);
    size_t bytes = file ? fread(text, 1, FILE_MAX, file) : 0;
    const char *problem = !file || ferror(file) ? strerror(errno) : NULL;
    if (file)
        fclose(file);
    if (bytes == FILE_MAX)
        problem = "it is larger than 1 MiB";
    if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0)
        convert_utf16(&text, &bytes);
    if (!problem && strlen(text) != bytes)
        problem = "it is not a text file; save it as UTF-8";
    if (problem) {
        text_set(why, "cannot read %s: %s", path, problem);
        free(text);
        return NULL;
    }
    make_plain(text);
    return text;
}

/* A comment starts at '#' or ';', outside quotes, at the line's start or after a space. */
static void cut_comment(char *line)
{
    char quote = 0;
    for (char *at = line; *at; at++) {
        bool starts_word = at == line || strchr(" \t", at[-1]);
        if (quote && *at == quote) {
            quote = 0;
        } else if (!quote && strchr("\"'", *at) && (starts_word || at[-1] == '=')) {
            quote = *at;
        } else if (!quote && strchr("#;", *at) && (starts_word || strchr("\"'", at[-1]))) {
            *at = '\0';
            return;
        }
    }
}

static char *trim(char *string)
{
    string += strspn(string, SPACES);
    for (char *end = strchr(string, '\0'); end > string && strchr(SPACES, end[-1]);)
        *--end = '\0';
    return string;
}

/* Returns false if the line is malformed. `*key` is NULL if it sets nothing. */
static bool split_line(char *line, char **key, char **value, struct text *why)
{
    cut_comment(line = trim(line));
    *key = NULL;
    if (!*line || (*line == '[' && strchr(line, ']')))
        return true;
    char *separator = strpbrk(line, "=:");
    if (!separator || *line == '[') {
        text_set(why, "expected key = value, or a [heading], not \"%s\"", trim(line));
        return false;
    }
    *separator = '\0';
    *key = trim(line);
    *value = trim(separator + 1);
    char quote = **value;
    if (quote != '"' && quote != '\'')
        return true;
    char *last = strchr(*value, '\0') - 1;
    if (last == *value || *last != quote) {
        text_set(why, "the value of %s does not end with its closing quote", *key);
        return false;
    }
    *last = '\0';
    ++*value;
    return true;
}

bool config_file_read(const char *path, config_entry_fn *take, void *user, struct text *why)
{
    char *text = read_text(path, why);
    bool valid = text;
    char *rest = text;
    for (unsigned line = 1; valid && rest; line++) {
        char *key;
        char *value;
        struct text reason;
        valid = split_line(strsep(&rest, "\n"), &key, &value, &reason) &&
                (!key || take(user, key, value, line, &reason));
        if (!valid)
            text_set(why, "%s:%u: %s", path, line, reason.chars);
    }
    free(text);
    return valid;
}
