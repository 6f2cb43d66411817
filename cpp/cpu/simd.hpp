// The vector type of this build, and the few operations on it that cross lanes.
#pragma once

#include <type_traits>
#include <utility>

#include "core/math.hpp"
#include "core/records.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace saltus {
inline namespace SALTUS_ISA {

#if defined(__AVX512F__)
// The masked form, because the plain one draws a false warning from GCC 12.
#define SALTUS_INTRINSIC(name, a, b) _mm512_maskz_##name##_ps(0xffff, a, b)
inline constexpr int lanes = 16, vector_registers = 32;
#elif defined(__AVX2__)
#define SALTUS_INTRINSIC(name, a, b) _mm256_##name##_ps(a, b)
inline constexpr int lanes = 8, vector_registers = 16;
#elif defined(__x86_64__)
#define SALTUS_INTRINSIC(name, a, b) _mm_##name##_ps(a, b)
inline constexpr int lanes = 4, vector_registers = 16;
#else
inline constexpr int lanes = 4, vector_registers = 32;
#endif

using Vec = float __attribute__((vector_size(4 * lanes)));
using Quad = float __attribute__((vector_size(16)));
inline constexpr int panel_vectors = panel_rows / lanes;

template <>
struct Words<Vec> {
  using Unsigned = std::uint32_t __attribute__((vector_size(4 * lanes)));
};

// GCC would make a comparison and a blend of these. The instructions treat NaN just as they do.
#ifdef SALTUS_INTRINSIC
template <>
SALTUS_FORMULA Vec at_least(Vec x, Vec low) {
  return SALTUS_INTRINSIC(max, low, x);
}

template <>
SALTUS_FORMULA Vec at_most(Vec x, Vec high) {
  return SALTUS_INTRINSIC(min, high, x);
}
#endif

#ifdef __AVX512F__
// With 32 entries of a table in two registers, the addition formula takes half the multiplies of
// the portable fit: tanh(a + r) = (tanh(a) q + r) / (q + tanh(a) r), where q = r / tanh(r).
template <>
SALTUS_FORMULA Vec hyperbolic_tangent(Vec x) {
  // At 0, 0.5, ..., 7.5, and at -8, -7.5, ..., -0.5.
  constexpr Vec upper{0.0f,         0.462117157f, 0.761594156f, 0.905148254f,
                      0.96402758f,  0.986614298f, 0.995054754f, 0.998177898f,
                      0.9993293f,   0.999753211f, 0.999909204f, 0.999966597f,
                      0.999987712f, 0.999995479f, 0.999998337f, 0.999999388f};
  constexpr Vec lower{-0.999999775f, -0.999999388f, -0.999998337f, -0.999995479f,
                      -0.999987712f, -0.999966597f, -0.999909204f, -0.999753211f,
                      -0.9993293f,   -0.998177898f, -0.995054754f, -0.986614298f,
                      -0.96402758f,  -0.905148254f, -0.761594156f, -0.462117157f};
  x = clamp(x, -7.749f, 7.749f);
  const auto halves = reinterpret<__m512i>(x + rounder / 2);
  const Vec at_node = _mm512_permutex2var_ps(upper, halves, lower);
  constexpr int to_nearest_half = 1 << 4 | _MM_FROUND_NO_EXC;
  const Vec rest = _mm512_maskz_reduce_ps(0xffff, x, to_nearest_half);
  const Vec q = polynomial(rest * rest, 1.0f, 0.33332971f, -0.0220399646f);
  return (at_node * q + rest) / (at_node * rest + q);
}
#endif

template <class V = Vec>
SALTUS_FORMULA V load(const float* from) {
  V value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
SALTUS_FORMULA void store(float* to, V value) {
  memcpy(to, &value, sizeof value);
}

using Doubles = double __attribute__((vector_size(4 * lanes)));

// The first or the second half of the lanes, in float64.
template <int Half>
SALTUS_FORMULA Doubles widen(Vec x) {
#ifdef __AVX512F__
  // GCC 12 would convert a quarter at a time.
  return _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, x, Half));
#else
  Doubles wide{};
  for (int lane = 0; lane < lanes / 2; ++lane) wide[lane] = x[Half * lanes / 2 + lane];
  return wide;
#endif
}

template <class Mask>
SALTUS_FORMULA bool any(Mask mask) {
  int found = 0;
  for (int lane = 0; lane < lanes; ++lane) found |= mask[lane];
  return found;
}

// Calls visit(0), ..., visit(N - 1) with constant arguments, so that arrays stay in registers.
template <int N, class Visitor>
SALTUS_FORMULA void unrolled(Visitor visit) {
  [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    (visit(std::integral_constant<int, I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

// Calls visit(value) with the value, from 1 to Max, as a constant.
template <int Max, class Visitor>
SALTUS_FORMULA void with_constant(Index value, Visitor visit) {
  if (value == Max) return visit(std::integral_constant<int, Max>{});
  if constexpr (Max > 1) with_constant<Max - 1>(value, visit);
}

// Lane l of the result is lane Source(l) of a and b laid end to end.
template <auto Source>
SALTUS_FORMULA Vec shuffle(Vec a, Vec b) {
  return [&]<int... L>(std::integer_sequence<int, L...>) __attribute__((always_inline)) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source(L)...);
#else
    return __builtin_shuffle(a, b, Words<Vec>::Unsigned{Source(L)...});
#endif
  }(std::make_integer_sequence<int, lanes>{});
}

template <int Distance>
constexpr unsigned across(int l) {
  return unsigned(l ^ Distance);
}

// From a and b by turns, the first (or second) of each two runs of `Run` lanes.
template <int Run, bool Second>
constexpr unsigned alternate_runs(int l) {
  return unsigned((l & Run ? lanes : 0) + (l & ~Run) + (Second ? Run : 0));
}

// Within each four lanes, a and b interleaved, from their first (or second) two.
template <bool Second>
constexpr unsigned interleave(int l) {
  return unsigned((l & 1 ? lanes : 0) + (l & ~3) + (l & 2) / 2 + (Second ? 2 : 0));
}

// Adds up the vector's runs of `Run` lanes. The first run holds the result.
template <int Run, int Distance = lanes / 2>
SALTUS_FORMULA Vec fold(Vec x) {
  if constexpr (Distance < Run) {
    return x;
  } else {
    return fold<Run, Distance / 2>(x + shuffle<across<Distance>>(x, x));
  }
}

// The sums over the lanes of four vectors, in less time than two of them would take alone.
SALTUS_FORMULA Quad lane_sums(Vec a, Vec b, Vec c, Vec d) {
  const Vec ab = shuffle<interleave<false>>(a, b) + shuffle<interleave<true>>(a, b);
  const Vec cd = shuffle<interleave<false>>(c, d) + shuffle<interleave<true>>(c, d);
  const Vec all =
      fold<4>(shuffle<alternate_runs<2, false>>(ab, cd) + shuffle<alternate_runs<2, true>>(ab, cd));
  return Quad{all[0], all[1], all[2], all[3]};
}

template <int Run = lanes / 2>
SALTUS_FORMULA void transpose(Vec (&square)[lanes]) {
  unrolled<lanes>([&](auto row) __attribute__((always_inline)) {
    if constexpr (!(row & Run)) {
      const Vec a = square[row], b = square[row + Run];
      square[row] = shuffle<alternate_runs<Run, false>>(a, b);
      square[row + Run] = shuffle<alternate_runs<Run, true>>(a, b);
    }
  });
  if constexpr (Run > 1) transpose<Run / 2>(square);
}

}  // namespace SALTUS_ISA
}  // namespace saltus
