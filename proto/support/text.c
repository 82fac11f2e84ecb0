#include "proto/support/text.h"

#include <stdint.h>
#include <stdio.h>

void text_vadd(struct text *text, const char *format, va_list args)
{
    size_t room = TEXT_MAX - text->length;
    int added = vsnprintf(text->chars + text->length, room, format, args);
    if (added > 0)
        text->length += (size_t)added < room ? (size_t)added : room - 1;
}

void text_add(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    text_vadd(text, format, args);
    va_end(args);
}

void text_set(struct text *text, const char *format, ...)
{
    text->length = 0;
    va_list args;
    va_start(args, format);
    text_vadd(text, format, args);
    va_end(args);
}

/* The length of the printable character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    static const uint32_t lowest[] = {0, 0, 0xa0, 0x800, 0x10000};
    if (*at < 0x80)
        return *at >= 0x20 && *at != 0x7f;
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    size_t length = 2 + (*at >= 0xe0) + (*at >= 0xf0);
    uint32_t point = *at & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3f);
    }
    if (point < lowest[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
        return 0;
    return length;
}

void text_clean(char *string)
{
    unsigned char *at = (unsigned char *)string;
    while (*at) {
        size_t length = printable_length(at);
        if (length)
            at += length;
        else
            *at++ = '?';
    }
}

struct text text_cleaned(const char *string)
{
    struct text text;
    text_set(&text, "%s", string);
    text_clean(text.chars);
    return text;
}
