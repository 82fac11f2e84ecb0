#include "tests/system/operator.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void expect_output(const char *file, int line, struct output output, int status, const char *part)
{
    if (output.status != status || !strstr(output.text, part))
        expect_failed(file, line, "wanted status %d and \"%s\", but got %d and: %s", status, part,
                      output.status, output.text);
    free(output.text);
}

bool output_has(struct output output, const char *part)
{
    bool found = strstr(output.text, part);
    free(output.text);
    return found;
}

bool file_has(const char *path, const char *part)
{
    return output_has((struct output){.text = read_file(path)}, part);
}

void file_write(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "we");
    EXPECT(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

struct text file_temporary(void)
{
    struct text path;
    text_set(&path, "/tmp/colld-test-XXXXXX");
    int fd = mkstemp(path.chars);
    EXPECT(fd >= 0);
    close(fd);
    return path;
}
