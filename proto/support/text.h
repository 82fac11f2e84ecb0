/* Bounded sentences, as they travel between daemons, clients and tools. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#define TEXT_MAX 1024

/* Zero is the empty text. What does not fit is cut off. */
struct text {
    size_t length;
    char chars[TEXT_MAX];
};

void text_set(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_vadd(struct text *text, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));

/* Replaces control characters and invalid UTF-8 by '?', for logs, terminals and protobuf. */
void text_clean(char *string);
struct text text_cleaned(const char *string);
