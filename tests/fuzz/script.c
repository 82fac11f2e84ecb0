#include "tests/fuzz/script.h"

#include <protobuf-c/protobuf-c.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/text.h"

#define MARK "STEP"
#define MARK_BYTES 4
#define STEPS_MAX 48

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *seed_folder;
static struct buffer seed;

void take(struct bytes *bytes, void *into, size_t size)
{
    size_t present = min_u64(size, bytes->size);
    memset(into, 0, size);
    memcpy(into, bytes->data, present);
    bytes->data += present;
    bytes->size -= present;
}

uint8_t take_byte(struct bytes *bytes)
{
    uint8_t byte;
    take(bytes, &byte, 1);
    return byte;
}

/* Each step is copied, so that the sanitizer sees a read past its end. */
static void run_step(void (*run)(struct bytes), struct bytes step)
{
    uint8_t *copy = xmemdup(step.data, step.size);
    run((struct bytes){copy, step.size});
    free(copy);
}

static struct bytes next_step(struct bytes *script)
{
    const uint8_t *mark = memmem(script->data, script->size, MARK, MARK_BYTES);
    struct bytes step = {script->data, mark ? (size_t)(mark - script->data) : script->size};
    size_t used = step.size + (mark ? MARK_BYTES : 0);
    *script = (struct bytes){script->data + used, script->size - used};
    return step;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes script = {data, size};
    run_step(target.begin, next_step(&script));
    for (int steps = 0; script.size && steps < STEPS_MAX; steps++) {
        struct bytes step = next_step(&script);
        uint8_t action = take_byte(&step);
        run_step(target.actions[action % target.action_count], step);
    }
    target.end();
    return 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    for (int i = 1; i < *argc; i++) {
        if (strncmp((*argv)[i], "--seeds=", 8) == 0) {
            seed_folder = (*argv)[i] + 8;
            target.write_seeds();
        }
    }
    return 0;
}

void seed_add(const void *data, size_t size)
{
    buffer_append(&seed, data, size);
}

void seed_byte(uint8_t byte)
{
    seed_add(&byte, 1);
}

void seed_begin(uint8_t setup)
{
    seed_byte(setup);
}

void seed_step(uint8_t action)
{
    seed_add(MARK, MARK_BYTES);
    seed_byte(action);
}

void seed_message(const void *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    seed.end += protobuf_c_message_pack(message, (uint8_t *)buffer_reserve(&seed, size + 1));
}

void seed_end(void)
{
    static unsigned written;
    struct text path;
    text_set(&path, "%s/seed-%u", seed_folder, written++);
    FILE *file = fopen(path.chars, "w");
    REQUIRE(file && fwrite(buffer_data(&seed), buffer_size(&seed), 1, file) == 1);
    REQUIRE(fclose(file) == 0);
    buffer_consume(&seed, buffer_size(&seed));
}
