/* Data-parallel training of a byte-level language model on any text file.
 *
 *     collctl run -n 4 -- build/examples/train FILE [STEPS]
 *
 * The model predicts a byte from the four before it, through one hidden layer. At every step each
 * rank computes the gradient on its own samples, one all-reduce averages the gradients, and every
 * rank takes the same step. At the end the ranks compare their weights bit for bit. */
#include <colld.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 256, CONTEXT = 4, HIDDEN = 48, BATCH = 64, REPORTS = 10 };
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

static void train(colld_group *group, struct text text, long steps, struct model *model,
                  struct model *gradient)
{
    uint64_t state = 1000 + (uint64_t)colld_rank(group);
    for (long step = 1; step <= steps; step++) {
        memset(gradient, 0, sizeof(*gradient));
        for (int sample = 0; sample < BATCH; sample++)
            add_sample(model, text.bytes + next_random(&state) % (text.length - CONTEXT), gradient);

        check(colld_all_reduce(group, gradient, gradient, PARAMETERS, COLLD_F32, COLLD_AVG, NULL));

        for (size_t i = 0; i < PARAMETERS; i++)
            ((float *)model)[i] -= LEARNING_RATE * ((const float *)gradient)[i];
        if (colld_rank(group) == 0 && (step == 1 || step * REPORTS % steps < REPORTS)) {
            printf("step %5ld  loss %.4f\n", step, gradient->loss);
            fflush(stdout);
        }
    }
}

/* The bits are equal on all ranks if their "and" and their "or" are. */
static int weights_agree(colld_group *group, const struct model *model, struct model *scratch)
{
    static struct model either;
    check(colld_all_reduce(group, model, scratch, PARAMETERS, COLLD_U32, COLLD_BAND, NULL));
    check(colld_all_reduce(group, model, &either, PARAMETERS, COLLD_U32, COLLD_BOR, NULL));
    return memcmp((char *)scratch, (char *)&either, sizeof(either)) == 0;
}

int main(int argc, char **argv)
{
    static struct model model;
    char *end = "";
    long steps = argc > 2 ? strtol(argv[2], &end, 10) : 400;
    if (argc < 2 || argc > 3 || *end || steps < 1 || steps > 1000000000)
        fail("usage", "collctl run -n RANKS -- train FILE [STEPS]");
    struct text text = read_text(argv[1]);

    colld_client *client;
    colld_group *group;
    void *gradient; /* the daemon maps this memory too, so the all-reduce copies nothing */
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, NULL, &group));
    check(colld_alloc(client, COLLD_HOST, sizeof(model), &gradient));

    initialise(&model);
    train(group, text, steps, &model, gradient);
    if (!weights_agree(group, &model, gradient))
        fail("the weights", "differ between ranks");
    if (colld_rank(group) == 0)
        printf("the weights are equal on all %d ranks\n", colld_size(group));

    colld_free(gradient);
    colld_disconnect(client);
    free(text.bytes);
    return EXIT_SUCCESS;
}
