/* Vector primitives. Everything that depends on the compiler or the instruction set is in this file.
 *
 * `vd` holds VD doubles and `vf` holds VF floats; both take C's arithmetic operators.
 * A compiler without GNU vector extensions gets vectors of one lane. */
#ifndef FASTLOGIT_SIMD_H
#define FASTLOGIT_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if (defined(__GNUC__) || defined(__clang__)) && !defined(FASTLOGIT_SCALAR) /* clang-cl lacks __GNUC__ */
#if defined(__AVX2__)
#include <immintrin.h>
#endif
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#define VD (VECTOR_BYTES / 8)
#define VF (VECTOR_BYTES / 4)
#define PRIMITIVE static inline __attribute__((always_inline))
typedef double vd __attribute__((vector_size(VECTOR_BYTES)));
typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef float vf_half __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint64_t vbits __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vwords __attribute__((vector_size(VECTOR_BYTES)));
#define WIDEN(v) __builtin_convertvector(v, vd)
#define BLEND(mask, yes, no) ((vd)(((vbits)(mask) & (vbits)(yes)) | (~(vbits)(mask) & (vbits)(no))))
#define prefetch(address) __builtin_prefetch(address, 0, 2)
/* Without the volatile statement, GCC drops a call to a function that only prefetches. */
#define prefetch_near(address) do { __builtin_prefetch(address, 0, 3); __asm__ volatile(""); } while (0)
#else
#define VECTOR_BYTES 8
#define VD 1
#define VF 1
#define PRIMITIVE static inline
typedef double vd;
typedef float vf;
typedef float vf_half;
typedef uint64_t vbits;
typedef uint32_t vwords;
#define WIDEN(v) ((vd)(v))
#define BLEND(mask, yes, no) ((mask) ? (yes) : (no))
#define prefetch(address) ((void)0)
#define prefetch_near(address) ((void)0)
#endif

/* Keeps the compiler from loading a vector again for each of its uses. */
#if VECTOR_BYTES >= 32
#define in_register(v) __asm__("" : "+v"(*(v)))
#else
#define in_register(v) ((void)0)
#endif

/* Tiles are as large as the register file allows. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define CLASS_TILE 5
#define TILE_ROWS (VF >= 8 ? 8 : VF >= 2 ? 2 : 1)
#else
#define CLASS_TILE 2
#define TILE_ROWS (VF >= 8 ? 4 : VF >= 2 ? 2 : 1)
#endif

/* Subtracting zero broadcasts, and is exact even for a negative zero. */
PRIMITIVE vd splat(double x) { vd zero = {0}; return x - zero; }
PRIMITIVE vf splat_floats(float x) { vf zero = {0}; return x - zero; }

PRIMITIVE vd load_doubles(const double *from) { vd v; memcpy(&v, from, sizeof v); return v; }
PRIMITIVE vf load_floats(const float *from) { vf v; memcpy(&v, from, sizeof v); return v; }
PRIMITIVE void store(double *to, vd v) { memcpy(to, &v, sizeof v); }
PRIMITIVE void store_floats(float *to, vf v) { memcpy(to, &v, sizeof v); }

/* The `_first` forms touch only `count` <= VD elements; the other lanes load as zero. */
#if VECTOR_BYTES == 64
#define FIRST(count) ((__mmask8)((1u << (count)) - 1))
PRIMITIVE vd load_widened(const float *from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
PRIMITIVE vd load_first_doubles(const double *from, ptrdiff_t count) {
    return _mm512_maskz_loadu_pd(FIRST(count), from);
}
PRIMITIVE vd load_first_widened(const float *from, ptrdiff_t count) {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(FIRST(count), from));
}
PRIMITIVE void store_first(double *to, vd v, ptrdiff_t count) { _mm512_mask_storeu_pd(to, FIRST(count), v); }
PRIMITIVE double lane_sum(vd v) { return _mm512_reduce_add_pd(v); }
PRIMITIVE vd if_less(vd a, vd b, vd yes, vd no) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
}
#elif VECTOR_BYTES == 32
#define FIRST(count) _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3))
PRIMITIVE vd load_widened(const float *from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
PRIMITIVE vd load_first_doubles(const double *from, ptrdiff_t count) { return _mm256_maskload_pd(from, FIRST(count)); }
PRIMITIVE vd load_first_widened(const float *from, ptrdiff_t count) {
    __m128i first = _mm_cmpgt_epi32(_mm_set1_epi32((int)count), _mm_setr_epi32(0, 1, 2, 3));
    return _mm256_cvtps_pd(_mm_maskload_ps(from, first));
}
PRIMITIVE void store_first(double *to, vd v, ptrdiff_t count) {
    if (count == VD) store(to, v); /* masked stores are slow on AMD */
    else for (int i = 0; i < VD - 1; i++) if (i < count) to[i] = v[i];
}
PRIMITIVE double lane_sum(vd v) {
    __m128d s = _mm256_castpd256_pd128(v) + _mm256_extractf128_pd(v, 1);
    return s[0] + s[1];
}
PRIMITIVE vd if_less(vd a, vd b, vd yes, vd no) { return _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_LT_OQ)); }
#else
PRIMITIVE vd load_widened(const float *from) { vf_half v; memcpy(&v, from, sizeof v); return WIDEN(v); }
PRIMITIVE vd load_first_doubles(const double *from, ptrdiff_t count) {
    vd one = {from[0]};
    return count == VD ? load_doubles(from) : one;
}
PRIMITIVE vd load_first_widened(const float *from, ptrdiff_t count) {
    vd one = {from[0]};
    return count == VD ? load_widened(from) : one;
}
PRIMITIVE void store_first(double *to, vd v, ptrdiff_t count) {
    if (count == VD) store(to, v);
    else memcpy(to, &v, sizeof *to);
}
PRIMITIVE double lane_sum(vd v) {
    double lanes[VD];
    store(lanes, v);
    return VD == 1 ? lanes[0] : lanes[0] + lanes[VD - 1];
}
PRIMITIVE vd if_less(vd a, vd b, vd yes, vd no) { return BLEND(a < b, yes, no); }
#endif

PRIMITIVE vbits bits_of(vd v) { vbits b; memcpy(&b, &v, sizeof b); return b; }
PRIMITIVE vd from_bits(vbits b) { vd v; memcpy(&v, &b, sizeof v); return v; }
PRIMITIVE vd magnitude(vd v) { return from_bits(bits_of(v) & 0x7fffffffffffffffu); }
PRIMITIVE vd with_sign_of(vd size, vd sign) { return from_bits(bits_of(size) | (bits_of(sign) & 0x8000000000000000u)); }

/* NaN in `a` comes through. */
#if VECTOR_BYTES == 32
PRIMITIVE vd larger(vd a, vd b) { return _mm256_max_pd(b, a); }
#else
PRIMITIVE vd larger(vd a, vd b) { return if_less(a, b, b, a); }
#endif

/* exp(x) for x <= 0, as 2^k exp(r) with |r| <= ln(2) / 2. */
PRIMITIVE vd exp_nonpositive(vd x) {
    const double rounder = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    x = larger(x, splat(-746.0));
    vd shifted = x * 0x1.71547652b82fep0 + rounder, k = shifted - rounder;
    vd r = (x - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33, r2 = r * r;
    vd even = splat(1.0 / 479001600), odd = splat(1.0 / 6227020800);
    even = even * r2 + 1.0 / 3628800; odd = odd * r2 + 1.0 / 39916800;
    even = even * r2 + 1.0 / 40320;   odd = odd * r2 + 1.0 / 362880;
    even = even * r2 + 1.0 / 720;     odd = odd * r2 + 1.0 / 5040;
    even = even * r2 + 1.0 / 24;      odd = odd * r2 + 1.0 / 120;
    even = even * r2 + 1.0 / 2;       odd = odd * r2 + 1.0 / 6;
    vd series = ((odd * r + even) * r2 + r) + 1.0;
    /* Scaling in two steps lets subnormal results round once. */
    return series * from_bits((bits_of(shifted) + (1023 + 64)) << 52) * 0x1p-64;
}

/* The few things that the dual method does in float32. */
#if VECTOR_BYTES == 64
PRIMITIVE vf larger_floats(vf a, vf b) { return _mm512_max_ps(a, b); }
PRIMITIVE float floats_sum(vf v) { return _mm512_reduce_add_ps(v); }
PRIMITIVE float floats_largest(vf v) { return _mm512_reduce_max_ps(v); }
#elif VECTOR_BYTES == 32
#define FOLD(v, join) \
    __m128 s = join(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1)); \
    s = join(s, _mm_movehl_ps(s, s)); \
    return join(s, _mm_movehdup_ps(s))[0]
PRIMITIVE vf larger_floats(vf a, vf b) { return _mm256_max_ps(a, b); }
PRIMITIVE float floats_sum(vf v) { FOLD(v, _mm_add_ps); }
PRIMITIVE float floats_largest(vf v) { FOLD(v, _mm_max_ps); }
#else
PRIMITIVE vf larger_floats(vf a, vf b) {
    float x[VF], y[VF];
    store_floats(x, a), store_floats(y, b);
    for (int i = 0; i < VF; i++) x[i] = x[i] > y[i] ? x[i] : y[i];
    return load_floats(x);
}
PRIMITIVE float floats_sum(vf v) {
    float x[VF];
    store_floats(x, v);
    for (int i = 1; i < VF; i++) x[0] += x[i];
    return x[0];
}
PRIMITIVE float floats_largest(vf v) {
    float x[VF];
    store_floats(x, v);
    for (int i = 1; i < VF; i++) x[0] = x[0] > x[i] ? x[0] : x[i];
    return x[0];
}
#endif

/* The sums of four vectors' lanes, in about the time of two. */
#if VECTOR_BYTES == 32
PRIMITIVE void four_sums(vd a, vd b, vd c, vd d, double *out) {
    vd ab = _mm256_hadd_pd(a, b), cd = _mm256_hadd_pd(c, d);
    store(out, _mm256_blend_pd(ab, cd, 12) + _mm256_permute2f128_pd(ab, cd, 0x21));
}
PRIMITIVE void four_float_sums(vf a, vf b, vf c, vf d, double *out) {
    vf all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    store(out, _mm256_cvtps_pd(_mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1)));
}
#else
#define FOUR(sum) out[0] = sum(a), out[1] = sum(b), out[2] = sum(c), out[3] = sum(d)
PRIMITIVE void four_sums(vd a, vd b, vd c, vd d, double *out) { FOUR(lane_sum); }
PRIMITIVE void four_float_sums(vf a, vf b, vf c, vf d, double *out) { FOUR(floats_sum); }
#endif

/* total += factor * x, for four values whatever the vectors' width. */
PRIMITIVE void add_four(double *total, double factor, const double *x) {
    double sums[4];
    for (int i = 0; i < 4; i++) sums[i] = total[i] + factor * x[i];
    memcpy(total, sums, sizeof sums);
}

/* The same for any number of values, touching no others. */
PRIMITIVE void add_few(double *total, double factor, const double *x, ptrdiff_t count) {
    double sums[2];
    for (; count >= 4; count -= 4, total += 4, x += 4) add_four(total, factor, x);
    if (count & 2) {
        for (int i = 0; i < 2; i++) sums[i] = total[i] + factor * x[i];
        memcpy(total, sums, sizeof sums);
    }
    if (count & 1) total[count - 1] += factor * x[count - 1];
}

/* exp(x) for x <= 0, to six digits. It stops at exp(-40), so that no product of two is subnormal. */
PRIMITIVE vf exp_floats(vf x) {
    const float rounder = 0x1.8p23f;
    x = larger_floats(x, splat_floats(-40.0f));
    vf shifted = x * 1.44269504f + rounder, r = x - (shifted - rounder) * 0.693147181f, power;
    vwords bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    vf rest = (r * (1.0f / 120) + 1.0f / 24) * (r * r) + (r * (1.0f / 6) + 0.5f); /* Estrin's scheme has a short chain */
    return rest * (r * r * power) + (r * power + power);
}

/* log(1 + t) for finite t >= 0, as k ln(2) + 2 atanh(s) with |s| < 0.172. */
PRIMITIVE vd log1p_nonnegative(vd t) {
    vbits exponent = bits_of((t + 1.0) * 0x1.6a09e667f3bcdp0) >> 52;
    vd power = from_bits(exponent << 52), k = from_bits(exponent | 0x4330000000000000u) - (0x1p52 + 1023);
    vd twice = (t - (power - 1.0)) / (0.5 * t + 0.5 * (power + 1.0)), s2 = 0.25 * twice * twice, s4 = s2 * s2;
    vd even = splat(1.0 / 19), odd = splat(1.0 / 21);
    even = even * s4 + 1.0 / 15; odd = odd * s4 + 1.0 / 17;
    even = even * s4 + 1.0 / 11; odd = odd * s4 + 1.0 / 13;
    even = even * s4 + 1.0 / 7;  odd = odd * s4 + 1.0 / 9;
    even = even * s4 + 1.0 / 3;  odd = odd * s4 + 1.0 / 5;
    return k * 0x1.62e42fefa39efp-1 + (twice * s2 * (odd * s2 + even) + twice);
}

/* 2 for AVX-512, 1 for AVX2 with FMA, else 0. __builtin_cpu_supports needs a library that Windows does not link. */
#if defined(__x86_64__)
#include <cpuid.h>
#define HAS_ALL(word, bits) (((word) & (bits)) == (bits))
static inline int supported_level(void) {
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    unsigned a, b, c, d, saved; /* the registers that the OS keeps when it switches threads */
    if (!__get_cpuid(1, &a, &b, &c, &d) || !HAS_ALL(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!HAS_ALL(saved, ymm_state) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !HAS_ALL(b, bit_AVX2)) return 0;
    return 1 + (HAS_ALL(saved, zmm_state) && HAS_ALL(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW));
}
#else
static inline int supported_level(void) { return 0; }
#endif

#endif
