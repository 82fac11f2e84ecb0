/* One fused pass: a block of every source is loaded and reduced in registers, left to right, and
 * stored to every target. So memory is touched once, however many ranks there are.
 *
 * Every NaN that a reduction yields is the positive quiet one, and MIN and MAX put -0 below +0.
 * With that, results do not depend on the processor or on the order of two operands. */
#include "proto/kernels/kernels.h"

#include "proto/kernels/vector.h"
#include "proto/shape.h"

#ifndef KERNEL_RUN
#define KERNEL_RUN kernel_run_portable
#endif

/* A block is this many vectors. */
#define UNROLL 4
#define BLOCK_BYTES ((size_t)UNROLL * VECTOR_BYTES)
#define UNROLLED _Pragma("GCC unroll 4")

INLINE size_t lanes(colld_type type)
{
    return VECTOR_BYTES / (type_is_narrow(type) ? 4 : type_size(type));
}

INLINE vec add_or_multiply(vec a, vec b, colld_type type, bool add)
{
    if (type == COLLD_F64)
        return (vec)(add ? (vf64)a + (vf64)b : (vf64)a * (vf64)b);
    if (type >= COLLD_F8E4M3)
        return (vec)(add ? (vf32)a + (vf32)b : (vf32)a * (vf32)b);
    switch (type_size(type)) {
    case 1:
        return (vec)(add ? (vu8)a + (vu8)b : (vu8)a * (vu8)b);
    case 2:
        return (vec)(add ? (vu16)a + (vu16)b : (vu16)a * (vu16)b);
    case 4:
        return add ? a + b : a * b;
    default:
        return (vec)(add ? (vu64)a + (vu64)b : (vu64)a * (vu64)b);
    }
}

INLINE vec less(vec a, vec b, colld_type type)
{
    switch (type) {
    case COLLD_I8:
        return (vec)((vi8)a < (vi8)b);
    case COLLD_U8:
        return (vec)((vu8)a < (vu8)b);
    case COLLD_I16:
        return (vec)((vi16)a < (vi16)b);
    case COLLD_U16:
        return (vec)((vu16)a < (vu16)b);
    case COLLD_I32:
        return (vec)((vi32)a < (vi32)b);
    case COLLD_U32:
        return (vec)(a < b);
    case COLLD_I64:
        return (vec)((vi64)a < (vi64)b);
    case COLLD_U64:
        return (vec)((vu64)a < (vu64)b);
    case COLLD_F64:
        return (vec)((vf64)a < (vf64)b);
    default:
        return (vec)((vf32)a < (vf32)b);
    }
}

INLINE vec floats_equal(vec a, vec b, colld_type type)
{
    return type == COLLD_F64 ? (vec)((vf64)a == (vf64)b) : (vec)((vf32)a == (vf32)b);
}

INLINE vec extreme(vec a, vec b, colld_type type, bool minimum)
{
    vec result = vec_select(minimum ? less(b, a, type) : less(a, b, type), b, a);
    if (type < COLLD_F8E4M3)
        return result;
    result = vec_select(floats_equal(a, b, type), minimum ? a | b : a & b, result);
    return vec_select(floats_equal(b, b, type), result, b);
}

INLINE vec apply(vec a, vec b, colld_type type, colld_op op)
{
    if (op == COLLD_BXOR)
        return a ^ b;
    if (op == COLLD_BOR || (type == COLLD_BOOL && (op == COLLD_SUM || op == COLLD_MAX)))
        return a | b;
    if (op == COLLD_BAND || type == COLLD_BOOL)
        return a & b;
    if (op == COLLD_MIN || op == COLLD_MAX)
        return extreme(a, b, type, op == COLLD_MIN);
    return add_or_multiply(a, b, type, op != COLLD_PROD);
}

/* A double holds any 32-bit quotient closely enough that truncating it is exact. */
INLINE vec divide_integers(vec sum, colld_type type, uint32_t divisor)
{
    union {
        vec bits;
        vi8 i8;
        vu8 u8;
        vi16 i16;
        vu16 u16;
        vi32 i32;
        vi64 i64;
        vu64 u64;
    } v = {sum};
    double by = divisor;
    for (size_t i = 0; i < lanes(type); i++) {
        if (type == COLLD_I8)
            v.i8[i] = (int8_t)(v.i8[i] / by);
        else if (type == COLLD_U8)
            v.u8[i] = (uint8_t)(v.u8[i] / by);
        else if (type == COLLD_I16)
            v.i16[i] = (int16_t)(v.i16[i] / by);
        else if (type == COLLD_U16)
            v.u16[i] = (uint16_t)(v.u16[i] / by);
        else if (type == COLLD_I32)
            v.i32[i] = (int32_t)(v.i32[i] / by);
        else if (type == COLLD_U32)
            v.bits[i] = (uint32_t)(v.bits[i] / by);
        else if (type == COLLD_I64)
            v.i64[i] /= (int64_t)divisor;
        else
            v.u64[i] /= divisor;
    }
    return v.bits;
}

INLINE vec divide(vec sum, colld_type type, uint32_t divisor)
{
    if (type < COLLD_F8E4M3)
        return divide_integers(sum, type, divisor);
    return type == COLLD_F64 ? (vec)((vf64)sum / (double)divisor)
                             : (vec)((vf32)sum / (float)divisor);
}

INLINE vec canonical(vec value, colld_type type)
{
    if (type < COLLD_F8E4M3)
        return value;
#ifdef __AVX512F__
    if (type != COLLD_F64)
        return (vec)_mm512_mask_mov_epi32(
            (__m512i)value, _mm512_cmp_ps_mask((__m512)value, (__m512)value, _CMP_UNORD_Q),
            (__m512i)vec_splat(0x7fc00000));
#elif defined(__AVX2__)
    if (type != COLLD_F64)
        return (vec)_mm256_blendv_ps((__m256)value, (__m256)vec_splat(0x7fc00000),
                                     _mm256_cmp_ps((__m256)value, (__m256)value, _CMP_UNORD_Q));
#endif
    vec nan =
        type == COLLD_F64 ? (vec)((vu64){0} + UINT64_C(0x7ff8000000000000)) : vec_splat(0x7fc00000);
    return vec_select(floats_equal(value, value, type), value, nan);
}

INLINE size_t operand_size(struct job_operand operand, colld_type type)
{
    return type_is_narrow(type) && operand.wide ? 4 : type_size(type);
}

/* `count` elements from `at` on. If that is less than a block, the rest reads as zero. */
INLINE void load_block(vec block[UNROLL], struct job_operand source, size_t at, size_t count,
                       colld_type type)
{
    size_t size = operand_size(source, type);
    const char *from = (const char *)source.data + at * size;
    char padded[BLOCK_BYTES];
    if (count < UNROLL * lanes(type)) {
        memset(padded, 0, sizeof(padded));
        from = memcpy(padded, from, count * size);
    }
    if (type_is_narrow(type) && !source.wide) {
        UNROLLED for (size_t i = 0; i < UNROLL; i++) block[i] =
            vec_load_narrow(from + i * lanes(type) * type_size(type), type);
        return;
    }
    UNROLLED for (size_t i = 0; i < UNROLL; i++)
    {
        block[i] = vec_load(from + i * VECTOR_BYTES);
        if (type == COLLD_BOOL)
            block[i] = (vec)((vu8)block[i] != 0) & 0x01010101U;
    }
}

/* Stores the first `vectors` of `block` to every target, or just `bytes` of them at the end. */
INLINE void store_block(const struct pass *pass, const vec block[UNROLL], size_t vectors,
                        size_t offset, size_t bytes, bool streaming)
{
    const struct job_operand *target = pass->operands + pass->sources;
    for (const struct job_operand *end = target + pass->targets; target < end; target++) {
        char *to = (char *)target->data + offset;
        if (bytes < vectors * VECTOR_BYTES) {
            char padded[BLOCK_BYTES];
            UNROLLED for (size_t i = 0; i < vectors; i++)
                vec_store(padded + i * VECTOR_BYTES, block[i], false);
            memcpy(to, padded, bytes);
        } else {
            UNROLLED for (size_t i = 0; i < vectors; i++)
                vec_store(to + i * VECTOR_BYTES, block[i], streaming);
        }
    }
}

INLINE void store_narrow(const struct pass *pass, const vec block[UNROLL], size_t at, size_t count,
                         bool streaming, colld_type type)
{
    union {
        vec vectors[UNROLL];
        half_u16 halves[UNROLL];
        quarter_u8 quarters[UNROLL];
    } packed;
    size_t size = type_size(type);
    UNROLLED for (size_t i = 0; i < UNROLL; i++)
    {
        if (size == 2)
            packed.halves[i] = vec_to_16_bits(block[i], type);
        else
            packed.quarters[i] = vec_to_8_bits(block[i], type);
    }
    store_block(pass, packed.vectors, UNROLL * size / 4, at * size, count * size, streaming);
}

INLINE void reduce_block(const struct pass *pass, size_t at, size_t count, bool streaming,
                         colld_type type, colld_op op)
{
    vec sum[UNROLL];
    vec next[UNROLL];
    load_block(sum, pass->operands[0], at, count, type);
    for (uint32_t source = 1; source < pass->sources; source++) {
        load_block(next, pass->operands[source], at, count, type);
        UNROLLED for (size_t i = 0; i < UNROLL; i++) sum[i] = apply(sum[i], next[i], type, op);
    }
    if (op == COLLD_SUM && type != COLLD_BOOL && pass->divisor) {
        UNROLLED for (size_t i = 0; i < UNROLL; i++) sum[i] = divide(sum[i], type, pass->divisor);
    }
    UNROLLED for (size_t i = 0; i < UNROLL; i++) sum[i] = canonical(sum[i], type);
    size_t size = operand_size(pass->operands[pass->sources], type);
    if (type_is_narrow(type) && size < 4)
        store_narrow(pass, sum, at, count, streaming, type);
    else
        store_block(pass, sum, UNROLL, at * size, count * size, streaming);
}

/* Gradients are mostly summed in 16 bits. Where no operand is wide the order of the lanes is free,
 * and a block can be as many bytes as one of f32. */
INLINE void sum_pairs(const struct pass *pass, size_t offset, bool streaming, colld_type type)
{
    struct pair sum[UNROLL];
    vec block[UNROLL];
    const char *from = (const char *)pass->operands[0].data + offset;
    UNROLLED for (size_t i = 0; i < UNROLL; i++) sum[i] = pair_load(from + i * VECTOR_BYTES, type);
    for (uint32_t source = 1; source < pass->sources; source++) {
        from = (const char *)pass->operands[source].data + offset;
        UNROLLED for (size_t i = 0; i < UNROLL; i++)
        {
            struct pair next = pair_load(from + i * VECTOR_BYTES, type);
            sum[i] = (struct pair){apply(sum[i].first, next.first, type, COLLD_SUM),
                                   apply(sum[i].second, next.second, type, COLLD_SUM)};
        }
    }
    if (pass->divisor) {
        UNROLLED for (size_t i = 0; i < UNROLL; i++) sum[i] = (struct pair){
            divide(sum[i].first, type, pass->divisor), divide(sum[i].second, type, pass->divisor)};
    }
    UNROLLED for (size_t i = 0; i < UNROLL; i++)
    {
        struct pair tidy = {canonical(sum[i].first, type), canonical(sum[i].second, type)};
        block[i] = type == COLLD_BF16 ? pair_to_bf16(sum[i]) : pair_to_f16(tidy);
    }
    store_block(pass, block, UNROLL, offset, BLOCK_BYTES, streaming);
}

static bool has_wide_operand(const struct pass *pass)
{
    bool wide = false;
    for (uint32_t i = 0; i < pass->sources + pass->targets; i++)
        wide |= pass->operands[i].wide;
    return wide;
}

INLINE void reduce(const struct pass *shared, bool streaming, colld_type type, colld_op op)
{
    const struct pass pass = *shared; /* which no store can change */
    const size_t block = UNROLL * lanes(type);
    size_t at = 0;
    if (op == COLLD_SUM && type_is_narrow(type) && type_size(type) == 2 &&
        !has_wide_operand(shared))
        for (; at + 2 * block <= pass.count; at += 2 * block)
            sum_pairs(&pass, 2 * at, streaming, type);
    for (; at + block <= pass.count; at += block)
        reduce_block(&pass, at, block, streaming, type, op);
    if (at < pass.count)
        reduce_block(&pass, at, (pass.count - at) % block, false, type, op);
}

INLINE void reduce_type(const struct pass *pass, bool streaming, colld_type type)
{
    if (pass->op == COLLD_PROD)
        reduce(pass, streaming, type, COLLD_PROD);
    else if (pass->op == COLLD_MIN)
        reduce(pass, streaming, type, COLLD_MIN);
    else if (pass->op == COLLD_MAX)
        reduce(pass, streaming, type, COLLD_MAX);
    else
        reduce(pass, streaming, type, COLLD_SUM);
}

INLINE void reduce_bits(const struct pass *pass, bool streaming, colld_type type)
{
    if (pass->op == COLLD_BAND)
        reduce(pass, streaming, type, COLLD_BAND);
    else if (pass->op == COLLD_BOR)
        reduce(pass, streaming, type, COLLD_BOR);
    else
        reduce(pass, streaming, type, COLLD_BXOR);
}

/* clang-format off */
#define EACH_TYPE(X)                                                                               \
    X(BOOL) X(I8) X(U8) X(I16) X(U16) X(I32) X(U32) X(I64) X(U64) X(F8E4M3) X(F8E5M2) X(F16)       \
    X(BF16) X(F32) X(F64)
/* clang-format on */

#define DEFINE_REDUCTION(name)                                                                     \
    static void reduce_##name(const struct pass *pass, bool streaming)                             \
    {                                                                                              \
        reduce_type(pass, streaming, COLLD_##name);                                                \
    }
EACH_TYPE(DEFINE_REDUCTION)

#define LIST_REDUCTION(name) [COLLD_##name] = reduce_##name,
static kernel_fn *const reductions[] = {EACH_TYPE(LIST_REDUCTION)};

/* Bitwise operators do not care where elements end. */
static void reduce_bitwise(const struct pass *pass, bool streaming)
{
    struct pass bytes = *pass;
    bytes.count *= type_size(pass->type);
    if (pass->type == COLLD_BOOL)
        reduce_bits(pass, streaming, COLLD_BOOL);
    else
        reduce_bits(&bytes, streaming, COLLD_U8);
}

static void copy(const struct pass *pass, bool streaming)
{
    const struct job_operand *source = pass->operands;
    struct pass bytes = *pass;
    bytes.count *= source->wide ? 4 : type_size(pass->type);
    if (pass->targets == 1 && !streaming)
        memmove(source[1].data, source->data, bytes.count);
    else
        reduce(&bytes, streaming, COLLD_U8, COLLD_BOR);
}

/* A line that the pass has just read is in the cache already, and streaming it out costs more. */
static bool can_stream(const struct pass *pass)
{
    for (uint32_t i = pass->sources; i < pass->sources + pass->targets; i++) {
        if ((uintptr_t)pass->operands[i].data % VECTOR_BYTES)
            return false;
        for (uint32_t source = 0; source < pass->sources; source++)
            if (pass->operands[source].data == pass->operands[i].data)
                return false;
    }
    return true;
}

void KERNEL_RUN(const struct pass *pass, bool streaming)
{
    streaming = streaming && can_stream(pass);
    if (!pass->op)
        copy(pass, streaming);
    else if (pass->op >= COLLD_BAND)
        reduce_bitwise(pass, streaming);
    else
        reductions[pass->type](pass, streaming);
    if (streaming)
        vec_drain();
}
