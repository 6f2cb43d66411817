// Elementary functions in float32, free of branches and library calls. `T` is a float or a vector
// of floats. All of them pass NaN on, and none is more than a few units off in the last place.
#pragma once

#include <cmath>
#include <cstring>

#include "core/portable.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

inline constexpr double pi = 3.141592653589793;
inline constexpr double log_sqrt_two_pi = 0.9189385332046727;

// Unsigned integers of the shape of `T`. cpu/simd.hpp adds the vector case.
template <class T>
struct Words {
  using Unsigned = std::uint32_t;
};

template <class To, class From>
SALTUS_FORMULA To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
SALTUS_FORMULA T splat(float value) {
  return value - T{};
}

template <class T>
SALTUS_FORMULA T at_least(T x, T low) {
  return low > x ? low : x;
}

template <class T>
SALTUS_FORMULA T at_most(T x, T high) {
  return high < x ? high : x;
}

template <class T>
SALTUS_FORMULA T clamp(T x, float low, float high) {
  return at_most(at_least(x, splat<T>(low)), splat<T>(high));
}

template <class T>
SALTUS_FORMULA T magnitude(T x) {
  return reinterpret<T>(reinterpret<typename Words<T>::Unsigned>(x) & 0x7fffffffu);
}

// A compiler turns the loop over a vector's lanes into one instruction.
template <class T>
SALTUS_FORMULA T square_root(T x) {
  float values[sizeof(T) / sizeof(float)];
  memcpy(values, &x, sizeof x);
  for (float& value : values) value = sqrtf(value);
  memcpy(&x, values, sizeof x);
  return x;
}

// Horner's rule, constant term first.
template <class T, class... Rest>
SALTUS_FORMULA T polynomial(T x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<T>(constant);
  } else {
    return polynomial(x, rest...) * x + constant;
  }
}

// Adding 1.5 * 2^23 rounds a float to a whole number and leaves that in its low bits.
inline constexpr float rounder = 12582912.0f;
inline constexpr std::uint32_t rounder_bits = 0x4b400000u;
// log 2 in two parts. The first is short enough that whole multiples of it are exact.
inline constexpr float log_two_high = 0.693359375f, log_two_low = -2.12194440e-4f;

inline constexpr float lowest_exponent = -87.0f;

// e^x as power * (1 + excess), with x held inside the range of normal floats.
template <class T>
struct Exponential {
  T power, excess;

  SALTUS_FORMULA explicit Exponential(T x) {
    x = clamp(x, lowest_exponent, -lowest_exponent);
    const T shifted = x * 1.44269504f + rounder;
    const T whole = shifted - rounder;
    const T rest = (x - whole * log_two_high) - whole * log_two_low;
    power = reinterpret<T>((reinterpret<typename Words<T>::Unsigned>(shifted) + 127u) << 23);
    excess = rest + rest * rest *
                        polynomial(rest, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720,
                                   1.0f / 5040);
  }
};

template <class T>
SALTUS_FORMULA T exponential(T x) {
  const Exponential<T> e(x);
  return e.power * e.excess + e.power;
}

template <class T>
SALTUS_FORMULA T exponential_minus_one(T x) {
  const Exponential<T> e(x);
  return e.power * e.excess + (e.power - 1.0f);
}

// For positive x. Splits off a power of two, leaving [1/sqrt 2, sqrt 2) to the series of atanh.
template <class T>
SALTUS_FORMULA T logarithm(T x) {
  constexpr std::uint32_t one = 0x3f800000u, sqrt_half = 0x3f3504f3u;
  const auto bits = reinterpret<typename Words<T>::Unsigned>(x) + (one - sqrt_half);
  const T whole = reinterpret<T>((bits >> 23) + rounder_bits) - (rounder + 127.0f);
  const T mantissa = reinterpret<T>((bits & 0x007fffffu) + sqrt_half);
  const T ratio = (mantissa - 1.0f) / (mantissa + 1.0f);
  const T series = ratio * polynomial(ratio * ratio, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  const T not_finite = x - x;
  return whole * log_two_high + (whole * log_two_low + series) + not_finite;
}

template <class T>
SALTUS_FORMULA T logarithm_of_one_plus(T x) {
  const T sum = x + 1.0f;
  return logarithm(sum) + (x - (sum - 1.0f)) / sum;
}

// A minimax rational fit on [-7.9, 7.9]: one divide and no exponential. Its denominator is
// monic, which turns a multiply-add into an add.
template <class T>
SALTUS_FORMULA T hyperbolic_tangent(T x) {
  x = clamp(x, -7.9f, 7.9f);
  const T square = x * x;
  return x * polynomial(square, 1159592.58f, 155998.351f, 4153.24689f, 25.5886617f, 0.0179616639f) /
         polynomial(square, 1159592.58f, 542529.171f, 30384.0372f, 397.506498f, 1.0f);
}

template <class T>
SALTUS_FORMULA T logistic(T x) {
  return 1.0f / (1.0f + exponential(-x));
}

// Mills's ratio is `t` times this minimax fit, where t = 1 / (1 + x / 4) and x is not negative.
template <class T>
SALTUS_FORMULA T mills_fit(T t) {
  return polynomial(t, 0.250155178f, 0.246945264f, 0.260053367f, 0.0825415816f, 0.505725562f,
                    -0.515812668f, 0.742260507f, -0.383033559f, 0.0644788343f);
}

// The standard normal at x. The tail is the density times Mills's ratio, so it
// keeps its relative accuracy far out.
template <class T>
struct StandardNormal {
  T density, cdf;

  SALTUS_FORMULA explicit StandardNormal(T x) {
    density = exponential(-0.5f * x * x - float(log_sqrt_two_pi));
    const T t = 1.0f / (1.0f + 0.25f * magnitude(x));
    const T tail = density * t * mills_fit(t);
    cdf = x < 0.0f ? tail : 1.0f - tail;
  }
};

}  // namespace SALTUS_ISA
}  // namespace saltus
