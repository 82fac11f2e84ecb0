/* Data-parallel training of a byte-level language model on any text file.
 *
 *     collctl run -n 4 -- build/examples/train FILE [STEPS]
 *
 * The model predicts a byte from the four before it, through one hidden layer. At every step each
 * rank computes the gradient on its own samples, one all-reduce averages the gradients, and every
 * rank takes the same step. At the end the ranks compare their weights bit for bit.
 *
 * If a rank is killed the others go on without it, until a process that was started with
 * COLLD_RANK=any takes its place. docs/failures.md shows how to try that. */
#include <colld.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 256, CONTEXT = 4, HIDDEN = 48, BATCH = 64, REPORTS = 10, STEPS_PER_GROW = 10 };
#define LEARNING_RATE 0.6F

struct model {
    float embedding[CONTEXT][BYTES][HIDDEN];
    float output[BYTES][HIDDEN];
    float bias[BYTES];
    float loss; /* in a gradient: rides along, to be averaged by the same call */
};
#define PARAMETERS (sizeof(struct model) / sizeof(float))

struct text {
    unsigned char *bytes;
    size_t length;
};

static void fail(const char *subject, const char *problem)
{
    fprintf(stderr, "train: %s: %s\n", subject, problem);
    exit(EXIT_FAILURE);
}

static void check(colld_status status)
{
    if (status)
        fail(colld_status_name(status), colld_last_error());
}

static struct text read_text(const char *path)
{
    struct text text = {0};
    FILE *file = fopen(path, "rb");
    for (size_t capacity = 1 << 16; file && !feof(file) && !ferror(file); capacity *= 2) {
        unsigned char *bytes = realloc(text.bytes, capacity);
        if (!bytes)
            fail(path, "too large for memory");
        text.bytes = bytes;
        text.length += fread(text.bytes + text.length, 1, capacity - text.length, file);
    }
    if (!file || ferror(file))
        fail(path, strerror(errno));
    fclose(file);
    if (text.length <= CONTEXT)
        fail(path, "too short to learn from");
    return text;
}

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 24;
}

static void initialise(struct model *model)
{
    uint64_t state = 1; /* the same on every rank */
    float *weights = (float *)model;
    for (size_t i = 0; i < PARAMETERS; i++)
        weights[i] = (float)(next_random(&state) % 2001) / 10000 - 0.1F;
}

/* Fills in the hidden layer and the probability of each next byte. */
static void predict(const struct model *model, const unsigned char *context, float *hidden,
                    float *probability)
{
    float highest = -INFINITY;
    float total = 0;
    for (int h = 0; h < HIDDEN; h++) {
        float sum = 0;
        for (int at = 0; at < CONTEXT; at++)
            sum += model->embedding[at][context[at]][h];
        hidden[h] = tanhf(sum);
    }
    for (int byte = 0; byte < BYTES; byte++) {
        probability[byte] = model->bias[byte];
        for (int h = 0; h < HIDDEN; h++)
            probability[byte] += model->output[byte][h] * hidden[h];
        highest = fmaxf(highest, probability[byte]);
    }
    for (int byte = 0; byte < BYTES; byte++)
        total += probability[byte] = expf(probability[byte] - highest);
    for (int byte = 0; byte < BYTES; byte++)
        probability[byte] /= total;
}

static void add_sample(const struct model *model, const unsigned char *context,
                       struct model *gradient)
{
    float hidden[HIDDEN];
    float error[BYTES];
    float back[HIDDEN] = {0};
    predict(model, context, hidden, error);
    gradient->loss -= logf(error[context[CONTEXT]] + 1e-30F) / BATCH;
    error[context[CONTEXT]] -= 1;
    for (int byte = 0; byte < BYTES; byte++) {
        float share = error[byte] / BATCH;
        gradient->bias[byte] += share;
        for (int h = 0; h < HIDDEN; h++) {
            gradient->output[byte][h] += share * hidden[h];
            back[h] += share * model->output[byte][h];
        }
    }
    for (int at = 0; at < CONTEXT; at++)
        for (int h = 0; h < HIDDEN; h++)
            gradient->embedding[at][context[at]][h] += back[h] * (1 - hidden[h] * hidden[h]);
}

struct trainer {
    colld_group *group;
    struct text text;
    uint64_t random;
    int64_t step, steps; /* taken, and to take */
    int full_size;       /* of the group, before it lost any rank */
    struct model model;
    struct model *scratch; /* the daemon maps this memory too, so a call on it copies nothing */
};

/* After a loss, the last call may have succeeded on some ranks only, and a newcomer has taken no
 * step at all. So all take the furthest rank's weights. */
static colld_status agree_on_step(struct trainer *trainer)
{
    colld_group *group = trainer->group;
    int size = colld_size(group);
    int64_t most[] = {trainer->step * size + colld_rank(group), trainer->full_size};
    *trainer->scratch = trainer->model; /* a broadcast that fails would spoil the model itself */
    colld_status status = colld_all_reduce(group, most, most, 2, COLLD_I64, COLLD_MAX, NULL);
    if (!status)
        status = colld_broadcast(group, trainer->scratch, PARAMETERS, COLLD_F32,
                                 (int)(most[0] % size), NULL);
    if (status)
        return status;
    trainer->model = *trainer->scratch;
    trainer->step = most[0] / size;
    trainer->full_size = (int)most[1];
    if (colld_rank(group) == 0)
        printf("%d ranks go on after step %" PRId64 "\n", size, trainer->step);
    return COLLD_OK;
}

/* If this fails the group goes on as it is. Should it be broken, its next call says so. */
static colld_status replace_lost_ranks(struct trainer *trainer)
{
    while (trainer->step % STEPS_PER_GROW == 0 && colld_size(trainer->group) < trainer->full_size) {
        colld_group *larger;
        int missing = trainer->full_size - colld_size(trainer->group);
        if (colld_grow(trainer->group, missing, NULL, &larger) && colld_rank(trainer->group) == 0)
            printf("%s\n", colld_last_error());
        if (!larger)
            break;
        colld_leave(trainer->group);
        trainer->group = larger;
        colld_status status = agree_on_step(trainer);
        if (status)
            return status;
    }
    return COLLD_OK;
}

static colld_status train(struct trainer *trainer)
{
    struct text text = trainer->text;
    struct model *gradient = trainer->scratch;
    while (trainer->step < trainer->steps) {
        colld_status status = replace_lost_ranks(trainer);
        if (status)
            return status;

        memset(gradient, 0, sizeof(*gradient));
        for (int sample = 0; sample < BATCH; sample++)
            add_sample(&trainer->model,
                       text.bytes + next_random(&trainer->random) % (text.length - CONTEXT),
                       gradient);

        status = colld_all_reduce(trainer->group, gradient, gradient, PARAMETERS, COLLD_F32,
                                  COLLD_AVG, NULL);
        if (status)
            return status;

        for (size_t i = 0; i < PARAMETERS; i++)
            ((float *)&trainer->model)[i] -= LEARNING_RATE * ((const float *)gradient)[i];
        int64_t step = ++trainer->step;
        if (colld_rank(trainer->group) == 0 &&
            (step == 1 || step * REPORTS % trainer->steps < REPORTS))
            printf("step %5" PRId64 "  loss %.4f\n", step, gradient->loss);
    }
    return COLLD_OK;
}

/* The bits are equal on all ranks if their "and" and their "or" are. */
static colld_status compare_weights(struct trainer *trainer)
{
    static struct model either;
    colld_status status = colld_all_reduce(trainer->group, &trainer->model, trainer->scratch,
                                           PARAMETERS, COLLD_U32, COLLD_BAND, NULL);
    if (!status)
        status = colld_all_reduce(trainer->group, &trainer->model, &either, PARAMETERS, COLLD_U32,
                                  COLLD_BOR, NULL);
    if (!status && memcmp((char *)trainer->scratch, (char *)&either, sizeof(either)) != 0)
        fail("the weights", "differ between ranks");
    return status;
}

/* A majority keeps the two sides of a network split from both going on. A pair has none. */
static void regroup(struct trainer *trainer)
{
    int size = colld_size(trainer->group);
    char cause[512];
    colld_group *survivors;
    snprintf(cause, sizeof(cause), "%s", colld_last_error());
    check(colld_shrink(trainer->group, NULL, 0, size > 2 ? size / 2 + 1 : 1, NULL, &survivors));
    colld_leave(trainer->group);
    trainer->group = survivors;
    if (colld_rank(survivors) == 0)
        printf("%s\n", cause);
}

static colld_status finish(struct trainer *trainer)
{
    colld_status status = train(trainer);
    return status ? status : compare_weights(trainer);
}

static colld_status resume(struct trainer *trainer)
{
    colld_status status = agree_on_step(trainer);
    return status ? status : finish(trainer);
}

int main(int argc, char **argv)
{
    static struct trainer trainer;
    char *end = "";
    trainer.steps = argc > 2 ? strtol(argv[2], &end, 10) : 400;
    if (argc < 2 || argc > 3 || *end || trainer.steps < 1 || trainer.steps > 1000000000)
        fail("usage", "collctl run -n RANKS -- train FILE [STEPS]");
    trainer.text = read_text(argv[1]);
    initialise(&trainer.model);
    setvbuf(stdout, NULL, _IOLBF, 0);

    colld_client *client;
    void *scratch;
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, NULL, &trainer.group));
    check(colld_alloc(client, COLLD_HOST, sizeof(struct model), &scratch));
    trainer.scratch = scratch;
    trainer.random = 1000 + (uint64_t)colld_rank(trainer.group);
    bool is_newcomer = colld_parent_rank(trainer.group, 0) == 0; /* its group has grown */
    trainer.full_size = colld_size(trainer.group);

    colld_status status = is_newcomer ? resume(&trainer) : finish(&trainer);
    while (status == COLLD_ERR_LOST) {
        regroup(&trainer);
        status = resume(&trainer);
    }
    check(status);
    if (colld_rank(trainer.group) == 0)
        printf("the weights are equal on all %d ranks\n", colld_size(trainer.group));

    colld_free(scratch);
    colld_disconnect(client);
    free(trainer.text.bytes);
    return EXIT_SUCCESS;
}
