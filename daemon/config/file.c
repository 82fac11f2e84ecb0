#include "daemon/config/file.h"

#include <errno.h>
#include <iconv.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

#define FILE_MAX ((size_t)1 << 20)

struct reading {
    char *next;
    unsigned line;
    config_entry_fn *take;
    void *user;
    struct text error;
};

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

/* Without its indentation, which inih would take for the previous value's continuation. */
static char *next_line(char *out, int room, void *user)
{
    struct reading *reading = user;
    if (!reading->next || reading->error.length)
        return NULL;
    char *line = strsep(&reading->next, "\n");
    reading->line++;
    line += strspn(line, " \t\f");
    cut_comment(line);
    size_t length = strlen(line);
    while (length && strchr(" \t", line[length - 1]))
        length--;
    if (length >= (size_t)room)
        text_set(&reading->error, "a setting may take %d bytes at most", room - 1);
    else if (length && *line != '[' && !strpbrk(line, "=:"))
        text_set(&reading->error, "expected key = value, not \"%.*s\"", (int)length, line);
    snprintf(out, (size_t)room, "%.*s", (int)length, line);
    return reading->error.length ? NULL : out;
}

static int on_entry(void *user, const char *section, const char *key, const char *value)
{
    (void)section;
    struct reading *reading = user;
    size_t length = strlen(value);
    bool quoted = *value == '"' || *value == '\'';
    if (quoted && (length < 2 || value[length - 1] != *value)) {
        text_set(&reading->error, "the value of %s does not end with its closing quote", key);
        return 0;
    }
    struct text bare;
    text_set(&bare, "%.*s", (int)length - 2 * quoted, value + quoted);
    return reading->take(reading->user, key, bare.chars, reading->line, &reading->error);
}

bool config_file_read(const char *path, config_entry_fn *take, void *user, struct text *why)
{
    char *text = read_text(path, why);
    if (!text)
        return false;
    struct reading reading = {.next = text, .take = take, .user = user};
    int bad_line = ini_parse_stream(next_line, &reading, on_entry, &reading);
    free(text);
    if (bad_line && ((unsigned)bad_line < reading.line || !reading.error.length))
        text_set(why, "%s:%d: expected key = value, or a [heading]", path, bad_line);
    else if (reading.error.length)
        text_set(why, "%s:%u: %s", path, reading.line, reading.error.chars);
    return !bad_line && !reading.error.length;
}
