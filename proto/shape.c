#include "proto/shape.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "proto/version.h"

/* No buffer is larger than the address space; the margin keeps later arithmetic from wrapping. */
#define BUFFER_MAX_BYTES (UINT64_C(1) << 56)

/* A buffer holds nothing, one rank's block or every rank's; on all ranks, unless qualified. */
enum holds { NONE, BLOCK, BLOCKS, SIZE_MASK = 3, AT_ROOT = 4, OFF_ROOT = 8 };

#define DIRECT (1U << ALGORITHM_DIRECT)
#define RING (1U << ALGORITHM_RING)
#define TREE (1U << ALGORITHM_TREE)
#define DOUBLING (1U << ALGORITHM_DOUBLING)

static const struct {
    const char *name;
    uint8_t in, out, algorithms, count_arrays;
    bool reduces;
} kinds[CALL_KIND_END] = {
    [CALL_BARRIER] = {"barrier", NONE, NONE, DOUBLING, 0, false},
    [CALL_ALL_REDUCE] = {"all_reduce", BLOCK, BLOCK, DIRECT | RING | TREE | DOUBLING, 0, true},
    [CALL_REDUCE] = {"reduce", BLOCK, BLOCK | AT_ROOT, DIRECT | RING | TREE | DOUBLING, 0, true},
    [CALL_REDUCE_SCATTER] = {"reduce_scatter", BLOCKS, BLOCK, DIRECT | RING | DOUBLING, 0, true},
    [CALL_REDUCE_SCATTER_V] = {"reduce_scatter_v", BLOCKS, BLOCK, DIRECT | RING | DOUBLING, 1,
                               true},
    [CALL_ALL_GATHER] = {"all_gather", BLOCK, BLOCKS, DIRECT | RING | DOUBLING, 0, false},
    [CALL_ALL_GATHER_V] = {"all_gather_v", BLOCK, BLOCKS, DIRECT | RING | DOUBLING, 1, false},
    [CALL_BROADCAST] = {"broadcast", BLOCK | AT_ROOT, BLOCK | OFF_ROOT,
                        DIRECT | RING | TREE | DOUBLING, 0, false},
    [CALL_GATHER] = {"gather", BLOCK, BLOCKS | AT_ROOT, DIRECT | DOUBLING, 0, false},
    [CALL_SCATTER] = {"scatter", BLOCKS | AT_ROOT, BLOCK, DIRECT | DOUBLING, 0, false},
    [CALL_ALL_TO_ALL] = {"all_to_all", BLOCKS, BLOCKS, DIRECT | DOUBLING, 0, false},
    [CALL_ALL_TO_ALL_V] = {"all_to_all_v", BLOCKS, BLOCKS, DIRECT, 2, false},
    [CALL_SEND] = {"send", BLOCK, NONE, DIRECT, 0, false},
    [CALL_RECV] = {"recv", NONE, BLOCK, DIRECT, 0, false},
};

static const char *const types[COLLD_F64 + 1] = {
    [COLLD_BOOL] = "bool",     [COLLD_I8] = "i8",         [COLLD_U8] = "u8",
    [COLLD_I16] = "i16",       [COLLD_U16] = "u16",       [COLLD_I32] = "i32",
    [COLLD_U32] = "u32",       [COLLD_I64] = "i64",       [COLLD_U64] = "u64",
    [COLLD_F8E4M3] = "f8e4m3", [COLLD_F8E5M2] = "f8e5m2", [COLLD_F16] = "f16",
    [COLLD_BF16] = "bf16",     [COLLD_F32] = "f32",       [COLLD_F64] = "f64",
};

const char *kind_name(unsigned kind)
{
    return kind < CALL_KIND_END ? kinds[kind].name : NULL;
}

const char *type_name(unsigned type)
{
    return type <= COLLD_F64 ? types[type] : NULL;
}

const char *op_name(unsigned op)
{
    static const char *const names[] = {NULL,  "SUM",  "PROD", "MIN", "MAX",
                                        "AVG", "BAND", "BOR",  "BXOR"};
    return op <= COLLD_BXOR ? names[op] : NULL;
}

const char *algorithm_name(unsigned algorithm)
{
    static const char *const names[] = {"auto", "direct", "ring", "tree", "doubling"};
    if (algorithm == ALGORITHM_NCCL)
        return "nccl";
    return algorithm < ALGORITHM_END ? names[algorithm] : NULL;
}

void shape_add_type(struct text *text, const struct shape *shape)
{
    text_add(text, "%s", type_name(shape->type) ? type_name(shape->type) : "unknown");
    if (shape->label)
        text_add(text, " with label %" PRIu32, shape->label);
}

int value_named(const char *(*name_of)(unsigned), const char *name)
{
    for (unsigned value = 0; value <= UINT8_MAX; value++)
        if (name_of(value) && strcasecmp(name_of(value), name) == 0)
            return (int)value;
    return -1;
}

bool type_is_float(unsigned type)
{
    return type >= COLLD_F8E4M3;
}

bool kind_reduces(unsigned kind)
{
    return kinds[kind].reduces;
}

bool kind_has_root(unsigned kind)
{
    return (kinds[kind].in | kinds[kind].out) & AT_ROOT;
}

bool kind_is_p2p(unsigned kind)
{
    return kind == CALL_SEND || kind == CALL_RECV;
}

bool kind_gathers(unsigned kind)
{
    return kind == CALL_ALL_GATHER || kind == CALL_ALL_GATHER_V || kind == CALL_GATHER;
}

bool kind_scatters(unsigned kind)
{
    return kind == CALL_REDUCE_SCATTER || kind == CALL_REDUCE_SCATTER_V || kind == CALL_SCATTER;
}

bool kind_is_exchange(unsigned kind)
{
    return kind >= CALL_GATHER && kind <= CALL_ALL_TO_ALL_V;
}

unsigned kind_count_arrays(unsigned kind)
{
    return kind < CALL_KIND_END ? kinds[kind].count_arrays : 0;
}

bool shape_widens(const struct shape *shape)
{
    return type_is_float(shape->type) && type_size(shape->type) < 4 &&
           (shape->op == COLLD_SUM || shape->op == COLLD_PROD || shape->op == COLLD_AVG);
}

/* The elements in the blocks of ranks below `end`, or UINT64_MAX if that overflows. */
static uint64_t blocks_before(const struct call_spec *spec, const uint64_t *counts, uint32_t end)
{
    uint64_t total = 0;
    if (!counts)
        return __builtin_mul_overflow(spec->shape.count, end, &total) ? UINT64_MAX : total;
    for (uint32_t rank = 0; rank < end; rank++)
        if (__builtin_add_overflow(total, counts[rank], &total))
            return UINT64_MAX;
    return total;
}

static uint64_t held_count(const struct call_spec *spec, unsigned holds, const uint64_t *counts,
                           uint32_t rank)
{
    bool is_root = (int32_t)rank == spec->shape.root;
    if (holds == NONE || (holds & (is_root ? OFF_ROOT : AT_ROOT)))
        return 0;
    if ((holds & SIZE_MASK) == BLOCKS)
        return blocks_before(spec, counts, spec->size);
    return counts ? counts[rank] : spec->shape.count;
}

uint64_t spec_in_count(const struct call_spec *spec, uint32_t rank)
{
    return held_count(spec, kinds[spec->shape.kind].in, spec->counts, rank);
}

bool spec_doubling_reduces(const struct call_spec *spec)
{
    return kind_reduces(spec->shape.kind) && !spec->reproducible;
}

uint64_t spec_doubling_bytes(const struct call_spec *spec)
{
    const struct shape *shape = &spec->shape;
    unsigned in = kinds[shape->kind].in;
    if (spec_doubling_reduces(spec))
        return spec_in_count(spec, 0) * (shape_widens(shape) ? 4 : type_size(shape->type));
    if (spec->counts && in == BLOCK)
        return blocks_before(spec, spec->counts, spec->size) * type_size(shape->type);
    uint64_t bytes = spec_in_count(spec, (uint32_t)shape->root) * type_size(shape->type);
    return __builtin_mul_overflow(bytes, in & AT_ROOT ? 1 : spec->size, &bytes) ? UINT64_MAX
                                                                                : bytes;
}

static unsigned doubling_limit(const struct call_spec *spec)
{
    return spec->keyed ? KEYED_DOUBLING_MAX_BYTES : DOUBLING_MAX_BYTES;
}

/* What NCCL lacks for this call, or NULL. */
static const char *nccl_lacks(const struct call_spec *spec)
{
    const struct shape *shape = &spec->shape;
    if (spec->counts || (!kind_reduces(shape->kind) && shape->kind != CALL_ALL_GATHER &&
                         shape->kind != CALL_BROADCAST))
        return kind_name(shape->kind);
    if (shape->type == COLLD_BOOL || shape->type == COLLD_I16 || shape->type == COLLD_U16 ||
        shape->type == COLLD_F8E4M3 || shape->type == COLLD_F8E5M2)
        return type_name(shape->type);
    if (shape->op >= COLLD_BAND)
        return op_name(shape->op);
    return spec->reproducible ? "COLLD_REPRODUCIBLE" : NULL;
}

bool spec_allows(const struct call_spec *spec, enum algorithm algorithm)
{
    if (algorithm == ALGORITHM_NCCL)
        return !nccl_lacks(spec);
    return (kinds[spec->shape.kind].algorithms & (1U << algorithm)) &&
           (algorithm != ALGORITHM_DOUBLING || spec_doubling_bytes(spec) <= doubling_limit(spec));
}

static bool check_elements(const struct shape *shape, struct text *why)
{
    if (shape->kind == CALL_BARRIER ? shape->type || shape->count : !type_name(shape->type))
        text_set(why, "type %u is not a colld_type", shape->type);
    else if (kind_reduces(shape->kind) ? !op_name(shape->op) : shape->op != 0)
        text_set(why, "op %u is not a colld_op", shape->op);
    else if (shape->op >= COLLD_BAND && type_is_float(shape->type))
        text_set(why, "%s is not defined on %s: it needs an integer type or bool",
                 op_name(shape->op), type_name(shape->type));
    else if (shape->op == COLLD_AVG && shape->type == COLLD_BOOL)
        text_set(why, "AVG is not defined on bool");
    else
        return true;
    return false;
}

static bool check_root(const struct call_spec *spec, struct text *why)
{
    const struct shape *shape = &spec->shape;
    bool names_rank = kind_has_root(shape->kind) || kind_is_p2p(shape->kind);
    int32_t lowest = shape->kind == CALL_RECV ? COLLD_ANY_RANK : 0;
    if (names_rank ? shape->root >= lowest && shape->root < (int32_t)spec->size : !shape->root)
        return true;
    text_set(why, "%s %d is not in this group, whose ranks are 0 to %u",
             kind_is_p2p(shape->kind) ? "rank" : "root", shape->root, spec->size - 1);
    return false;
}

static bool measure(const struct call_spec *spec, uint32_t rank, struct extents *extents,
                    struct text *why)
{
    const struct shape *shape = &spec->shape;
    unsigned in = kinds[shape->kind].in;
    unsigned out = kinds[shape->kind].out;
    const uint64_t *out_counts =
        shape->kind == CALL_ALL_TO_ALL_V ? spec->counts + spec->size : spec->counts;
    uint64_t size = type_size(shape->type);
    uint64_t limit = BUFFER_MAX_BYTES / (size ? size : 1);
    /* Judged as at the root, so that every rank refuses the same calls. */
    if (held_count(spec, in & SIZE_MASK, spec->counts, rank) > limit ||
        held_count(spec, out & SIZE_MASK, out_counts, rank) > limit) {
        text_set(why, "the count is too large: the size in bytes overflows");
        return false;
    }
    *extents = (struct extents){.in_bytes = held_count(spec, in, spec->counts, rank) * size,
                                .out_bytes = held_count(spec, out, out_counts, rank) * size};
    if ((in & SIZE_MASK) == BLOCK && (out & SIZE_MASK) == BLOCKS)
        extents->in_shift = blocks_before(spec, spec->counts, rank) * size;
    if ((in & SIZE_MASK) == BLOCKS && (out & SIZE_MASK) == BLOCK)
        extents->out_shift = blocks_before(spec, spec->counts, rank) * size;
    return true;
}

static colld_status check_algorithm(const struct call_spec *spec, struct text *why)
{
    const struct shape *shape = &spec->shape;
    if (shape->channels > CHANNELS_MAX) {
        text_set(why, "channels must be 0 (automatic) to %d", CHANNELS_MAX);
        return COLLD_ERR_INVALID;
    }
    if (!algorithm_name(shape->algorithm)) {
        text_set(why, "algorithm %u is unknown", shape->algorithm);
        return COLLD_ERR_INVALID;
    }
    if (shape->algorithm == ALGORITHM_AUTO || spec_allows(spec, shape->algorithm))
        return COLLD_OK;
    text_set(why, "algorithm \"%s\" cannot serve this call", algorithm_name(shape->algorithm));
    if (kinds[shape->kind].algorithms & (1U << shape->algorithm))
        text_add(why, ", as it carries at most %u bytes", doubling_limit(spec));
    if (shape->algorithm == ALGORITHM_NCCL)
        text_add(why, ", as it does not have %s", nccl_lacks(spec));
    text_add(why, "; these can:");
    for (unsigned other = ALGORITHM_DIRECT; other < ALGORITHM_END; other++)
        if (spec_allows(spec, other))
            text_add(why, " %s", algorithm_name(other));
    return COLLD_ERR_UNSUPPORTED;
}

bool spec_set_options(struct call_spec *spec, struct call_options options, struct text *why)
{
    int algorithm = options.algorithm && *options.algorithm
                        ? value_named(algorithm_name, options.algorithm)
                        : ALGORITHM_AUTO;
    spec->shape.algorithm = (uint8_t)algorithm;
    spec->shape.channels = (uint8_t)options.channels;
    spec->keyed = options.key != NULL;
    if (options.key && strnlen(options.key, NAME_MAX_BYTES + 1) > NAME_MAX_BYTES)
        text_set(why, "a key has at most %d bytes", NAME_MAX_BYTES);
    else if (options.channels < 0 || options.channels > CHANNELS_MAX)
        text_set(why, "channels is %" PRId64 ", and must be 0 (automatic) to %d", options.channels,
                 CHANNELS_MAX);
    else if (algorithm < 0)
        text_set(why,
                 "algorithm \"%.64s\" is unknown; there are direct, ring, tree, doubling and nccl",
                 options.algorithm);
    else
        return true;
    return false;
}

colld_status spec_check(const struct call_spec *spec, uint32_t rank, struct extents *extents,
                        struct text *why)
{
    static const uint8_t zeros[sizeof(spec->shape.reserved)];
    const struct shape *shape = &spec->shape;
    if (!kind_name(shape->kind) || memcmp(shape->reserved, zeros, sizeof(zeros)) != 0) {
        text_set(why, "call kind %u is unknown", shape->kind);
        return COLLD_ERR_INVALID;
    }
    if (!kind_count_arrays(shape->kind) != !spec->counts) {
        text_set(why, "the array of counts is NULL");
        return COLLD_ERR_INVALID;
    }
    if (spec->keyed && kind_is_p2p(shape->kind)) {
        text_set(why, "sends and receives match by tag, and take no key");
        return COLLD_ERR_INVALID;
    }
    if (!check_elements(shape, why) || !check_root(spec, why) || !measure(spec, rank, extents, why))
        return COLLD_ERR_INVALID;
    return check_algorithm(spec, why);
}

colld_status spec_check_overlap(const struct call_spec *spec, const struct extents *extents,
                                uint64_t in, uint64_t out, bool *in_place, struct text *why)
{
    *in_place = extents->in_bytes && extents->out_bytes &&
                (in < out ? out - in < extents->in_bytes : in - out < extents->out_bytes);
    if (!*in_place)
        return COLLD_OK;
    if (in + extents->out_shift != out + extents->in_shift) {
        text_set(why,
                 "in and out overlap, but not in place: that needs `%s` to start %" PRIu64
                 " bytes into `%s`",
                 extents->out_shift ? "out" : "in", extents->in_shift + extents->out_shift,
                 extents->out_shift ? "in" : "out");
        return COLLD_ERR_INVALID;
    }
    if (spec->shape.kind == CALL_ALL_TO_ALL_V &&
        memcmp(spec->counts, spec->counts + spec->size, spec->size * sizeof(uint64_t)) != 0) {
        text_set(why, "in place, in_counts and out_counts must be equal");
        return COLLD_ERR_INVALID;
    }
    return COLLD_OK;
}
