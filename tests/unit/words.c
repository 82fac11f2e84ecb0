/* Texts, and numbers with units. */
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/text.h"
#include "proto/support/units.h"
#include "tests/support/suite.h"

#define BAD UINT64_C(0xbad)

struct reading {
    const char *text;
    uint64_t value;
};

static void expect_readings(bool (*parse)(const char *, uint64_t *), const struct reading *readings)
{
    for (; readings->text; readings++) {
        uint64_t value;
        if (!parse(readings->text, &value))
            value = BAD;
        ck_assert_msg(value == readings->value, "\"%s\" was read as 0x%llx", readings->text,
                      (unsigned long long)value);
    }
}

START_TEST(a_number_is_digits_that_fit)
{
    static const struct reading readings[] = {{"0", 0},
                                              {"007", 7},
                                              {"18446744073709551615", UINT64_MAX},
                                              {"18446744073709551616", BAD},
                                              {"", BAD},
                                              {"-1", BAD},
                                              {"+1", BAD},
                                              {" 1", BAD},
                                              {"1 ", BAD},
                                              {"0x10", BAD},
                                              {"1.0", BAD},
                                              {NULL}};
    expect_readings(parse_number, readings);
}
END_TEST

START_TEST(sizes_count_in_powers_of_1024)
{
    static const struct reading readings[] = {
        {"4096", 4096},      {"12b", 12},        {"64K", 65536},
        {"64 MiB", 1 << 26}, {"1kb", 1024},      {"1.5G", 3 << 29},
        {"0.25k", 256},      {"2T", 2ULL << 40}, {"16777215.5T", UINT64_MAX << 39},
        {"16777216T", BAD},  {"1.5", BAD},       {"1.K", BAD},
        {".5K", BAD},        {"K", BAD},         {"1KK", BAD},
        {"-1K", BAD},        {"1P", BAD},        {NULL}};
    expect_readings(parse_size, readings);
}
END_TEST

START_TEST(a_duration_needs_its_unit)
{
    static const struct reading readings[] = {{"0", 0},
                                              {"200us", 200 * MICROSECOND},
                                              {"250ms", 250 * MILLISECOND},
                                              {"5 s", 5 * SECOND},
                                              {"1.5m", 90 * SECOND},
                                              {"2 hours", 7200 * SECOND},
                                              {"0.000001s", MICROSECOND},
                                              {"5", BAD},
                                              {"0.5", BAD},
                                              {"1d", BAD},
                                              {"1s1", BAD},
                                              {"9999999h", BAD},
                                              {NULL}};
    expect_readings(parse_duration, readings);
}
END_TEST

START_TEST(a_text_that_does_not_fit_is_cut_off)
{
    struct text text = {0};
    text_add(&text, "rank %d", 3);
    text_add(&text, "%s", " is late");
    ck_assert_str_eq(text.chars, "rank 3 is late");
    for (int i = 0; i < 3; i++)
        text_add(&text, "%600d", i);
    ck_assert_uint_eq(text.length, TEXT_MAX - 1);
    ck_assert_uint_eq(strlen(text.chars), text.length);
    text_set(&text, "%s", "");
    ck_assert(text.length == 0 && text.chars[0] == '\0');
}
END_TEST

START_TEST(cleaning_keeps_printable_utf8_and_nothing_else)
{
    static const char *const cases[][2] = {
        {"a \xc3\xa9 \xe2\x82\xac \xf0\x9f\x98\x80", "a \xc3\xa9 \xe2\x82\xac \xf0\x9f\x98\x80"},
        {"a\n\x1b[0m\x7f", "a??[0m?"},
        {"\xc2\x9b", "??"},           /* a control character of the second set */
        {"\xc0\xaf", "??"},           /* overlong */
        {"\xed\xa0\x80", "???"},      /* a surrogate */
        {"\xf4\x90\x80\x80", "????"}, /* past the last code point */
        {"x\xe2\x82", "x??"},         /* cut off */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct text text;
        text_set(&text, "%s", cases[i][0]);
        text_clean(text.chars);
        ck_assert_str_eq(text.chars, cases[i][1]);
    }
}
END_TEST

SUITE(words)
{
    tcase_add_test(tests, a_number_is_digits_that_fit);
    tcase_add_test(tests, sizes_count_in_powers_of_1024);
    tcase_add_test(tests, a_duration_needs_its_unit);
    tcase_add_test(tests, a_text_that_does_not_fit_is_cut_off);
    tcase_add_test(tests, cleaning_keeps_printable_utf8_and_nothing_else);
}
