/* Vectors as wide as the instruction set that this file is compiled for, and the conversions of
 * narrow floats. Written with the compiler's vector types, so any processor gets its own SIMD. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "colld.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

/* Callers pass the type and the operator as constants, which leaves only their own case. */
#define INLINE static inline __attribute__((always_inline))

typedef int8_t vi8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t vi64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float vf32 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vf64 __attribute__((vector_size(VECTOR_BYTES)));
/* As many narrow elements as a vector has floats. */
typedef uint16_t half_u16 __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarter_u8 __attribute__((vector_size(VECTOR_BYTES / 4)));

/* Bits of any type. */
typedef vu32 vec;

INLINE vec vec_select(vec mask, vec yes, vec no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vec vec_splat(uint32_t value)
{
    return (vec){0} + value;
}

INLINE vec vec_load(const void *from)
{
    vec value;
    memcpy(&value, from, sizeof(value));
    return value;
}

/* A streaming store needs an aligned address. */
INLINE void vec_store(void *to, vec value, bool streaming)
{
#if defined(__AVX512F__)
    if (streaming)
        _mm512_stream_si512(to, (__m512i)value);
#elif defined(__AVX2__)
    if (streaming)
        _mm256_stream_si256(to, (__m256i)value);
#elif defined(__x86_64__)
    if (streaming)
        _mm_stream_si128(to, (__m128i)value);
#else
    streaming = false;
#endif
    if (!streaming)
        memcpy(to, &value, sizeof(value));
}

/* Orders streaming stores before the store that publishes them. */
INLINE void vec_drain(void)
{
#ifdef __x86_64__
    _mm_sfence();
#endif
}

INLINE vec vec_load_u16(const void *from)
{
#if defined(__AVX512F__)
    return (vec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif defined(__AVX2__)
    return (vec)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
    half_u16 value;
    memcpy(&value, from, sizeof(value));
    return __builtin_convertvector(value, vec);
#endif
}

INLINE vec vec_load_u8(const void *from)
{
#if defined(__AVX512F__)
    return (vec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
#elif defined(__AVX2__)
    return (vec)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
#else
    quarter_u8 value;
    memcpy(&value, from, sizeof(value));
    return __builtin_convertvector(value, vec);
#endif
}

/* A float format with subnormals, in the low bits of each lane. */
struct format {
    uint32_t exponent_bits, fraction_bits;
    bool has_infinity; /* without it, only the highest code is NaN */
};

INLINE struct format format_of(colld_type type)
{
    if (type == COLLD_F8E4M3)
        return (struct format){4, 3, false};
    return (struct format){5, type == COLLD_F16 ? 10 : 2, true};
}

INLINE vec widen(vec code, struct format format)
{
    uint32_t bits = format.exponent_bits + format.fraction_bits;
    uint32_t bias = (1U << (format.exponent_bits - 1)) - 1;
    uint32_t highest = (1U << bits) - 1;
    uint32_t special =
        format.has_infinity ? highest >> format.fraction_bits << format.fraction_bits : highest;
    vi32 magnitude = (vi32)(code & highest);
    vec shifted = (vec)magnitude << (23 - format.fraction_bits);
    vf32 unit = (vf32)vec_splat((128 - bias - format.fraction_bits) << 23);
    vec value = vec_select((vec)(magnitude < (1 << format.fraction_bits)),
                           (vec)(__builtin_convertvector(magnitude, vf32) * unit),
                           shifted + ((127 - bias) << 23));
    value = vec_select((vec)(magnitude >= (int32_t)special), shifted | 0x7f800000U, value);
    return value | (code >> bits << 31);
}

/* Rounds to nearest, ties to even. Too large becomes infinity, or NaN where there is none. */
INLINE vec narrow(vec value, struct format format)
{
    uint32_t bits = format.exponent_bits + format.fraction_bits;
    uint32_t bias = (1U << (format.exponent_bits - 1)) - 1;
    uint32_t dropped = 23 - format.fraction_bits;
    uint32_t highest = (1U << bits) - 1;
    uint32_t overflow =
        format.has_infinity ? highest >> format.fraction_bits << format.fraction_bits : highest;
    uint32_t nan = overflow | 1U << (format.fraction_bits - 1);
    vec magnitude = value & 0x7fffffffU;
    /* Adding a float whose last place is the smallest subnormal makes the hardware round. */
    vec anchor = vec_splat((128 - bias + dropped) << 23);
    vec subnormal = (vec)((vf32)magnitude + (vf32)anchor) - anchor;
    vec normal = (magnitude - ((127 - bias) << 23) + ((1U << (dropped - 1)) - 1) +
                  (magnitude >> dropped & 1)) >>
                 dropped;
    vec code =
        vec_select((vec)((vi32)magnitude < (int32_t)((128 - bias) << 23)), subnormal, normal);
    code = vec_select((vec)((vi32)code > (int32_t)overflow), vec_splat(overflow), code);
    return vec_select((vec)((vi32)magnitude > 0x7f800000), vec_splat(nan),
                      code | value >> 31 << bits);
}

/* Loads a vector's worth of narrow floats as f32. */
INLINE vec vec_load_narrow(const void *from, colld_type type)
{
    if (type == COLLD_BF16)
        return vec_load_u16(from) << 16;
#if defined(__AVX512F__)
    if (type == COLLD_F16)
        return (vec)_mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(__AVX2__)
    if (type == COLLD_F16)
        return (vec)_mm256_cvtph_ps(_mm_loadu_si128(from));
#endif
    return widen(type == COLLD_F16 ? vec_load_u16(from) : vec_load_u8(from), format_of(type));
}

/* `value` has no NaN but the canonical one. */
INLINE half_u16 vec_to_16_bits(vec value, colld_type type)
{
#if defined(__AVX512F__)
    if (type == COLLD_F16)
        return (half_u16)_mm512_cvtps_ph((__m512)value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    if (type == COLLD_F16)
        return (half_u16)_mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT);
#endif
    vec code = type == COLLD_F16 ? narrow(value, format_of(type))
                                 : (value + 0x7fffU + (value >> 16 & 1)) >> 16;
    return __builtin_convertvector(code, half_u16);
}

/* A whole vector of 16-bit floats, as f32, in whatever order is quickest to get and to undo. */
struct pair {
    vec first, second;
};

INLINE struct pair pair_load(const char *from, colld_type type)
{
    if (type == COLLD_BF16)
        return (struct pair){vec_load(from) << 16, vec_load(from) & 0xffff0000U};
    return (struct pair){vec_load_narrow(from, type),
                         vec_load_narrow(from + VECTOR_BYTES / 2, type)};
}

/* The low half of each lane from `low`, and the high half from `high`. */
INLINE vi16 vec_halves(vec low, vec high)
{
#if VECTOR_BYTES == 32
    return (vi16)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
#else
    return (vi16)((low & 0xffffU) | (high & 0xffff0000U));
#endif
}

/* Rounds both at once, in 16-bit lanes. A NaN that comes from bf16 values shows in its high half,
 * and is made the canonical one. */
INLINE vec pair_to_bf16(struct pair pair)
{
    vi16 kept = vec_halves(pair.first >> 16, pair.second);
    vi16 dropped = vec_halves(pair.first, pair.second << 16);
    vi16 rounds_up = ((dropped ^ INT16_MIN) | (kept & 1)) > 0;
    return vec_select((vec)((kept & INT16_MAX) > 0x7f80), vec_splat(0x7fc07fc0),
                      (vec)((vu16)kept - (vu16)rounds_up));
}

/* It has no NaN but the canonical one. */
INLINE vec pair_to_f16(struct pair pair)
{
    const colld_type type = COLLD_F16;
    union {
        half_u16 halves[2];
        vec whole;
    } joined = {{vec_to_16_bits(pair.first, type), vec_to_16_bits(pair.second, type)}};
#if VECTOR_BYTES == 32 /* where the compiler would go through memory, and stall */
    return (vec)_mm256_setr_m128i((__m128i)joined.halves[0], (__m128i)joined.halves[1]);
#else
    return joined.whole;
#endif
}

INLINE quarter_u8 vec_to_8_bits(vec value, colld_type type)
{
    vec code = narrow(value, format_of(type));
#if VECTOR_BYTES == 32 /* where the compiler would go lane by lane */
    __m128i words = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)code),
                                     _mm256_extracti128_si256((__m256i)code, 1));
    return (quarter_u8)_mm_cvtsi128_si64(_mm_packus_epi16(words, words));
#else
    return __builtin_convertvector(code, quarter_u8);
#endif
}
