// Special functions. Those in float64 are for normalisers, and for censored rows.
#pragma once

#include <cmath>

#include "core/math.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// For positive x, by Stirling's series. The C library's lgamma writes to a global variable.
SALTUS_OUT_OF_LINE double log_gamma(double x) {
  double product = 1;
  for (; x > 0 && x < 10; x += 1) product *= x;
  const double inverse_square = 1 / (x * x);
  const double series =
      1.0 / 12 -
      inverse_square * (1.0 / 360 - inverse_square * (1.0 / 1260 - inverse_square / 1680));
  return (x - 0.5) * std::log(x) - x + log_sqrt_two_pi + series / x - std::log(product);
}

SALTUS_OUT_OF_LINE double digamma(double x) {
  double total = 0;
  for (; x > 0 && x < 10; x += 1) total -= 1 / x;
  const double inverse_square = 1 / (x * x);
  return total + std::log(x) - 0.5 / x -
         inverse_square * (1.0 / 12 - inverse_square * (1.0 / 120 - inverse_square / 252));
}

// Of the standard Student-t density.
SALTUS_OUT_OF_LINE double student_t_normaliser(double df) {
  return log_gamma((df + 1) / 2) - log_gamma(df / 2) - std::log(df * pi) / 2;
}

// What Stirling's formula leaves out of log_gamma(x), and that remainder's derivative. Formulas
// that are written with it have no large terms to cancel, so float32 is enough.
template <class T>
struct StirlingRemainder {
  T value, slope;

  SALTUS_FORMULA explicit StirlingRemainder(T x) {
    const auto small = x < 4.0f;
    const T low = clamp(x, 1e-30f, 4), inverse = 1.0f / (small ? low + 4.0f : x);
    const T square = inverse * inverse;
    value = inverse * polynomial(square, 1.0f / 12, -1.0f / 360, 1.0f / 1260);
    slope = square * polynomial(square, -1.0f / 12, 1.0f / 120, -1.0f / 252);
    // Four steps of the recurrence.
    const T growth = logarithm((low + 4.0f) / low), middle = (low + 1.0f) * (low + 2.0f);
    const T product = middle * (low + 3.0f) * square * inverse;
    const T reciprocals = 0.5f / low + (2.0f * low + 3.0f) / middle + 1.0f / (low + 3.0f);
    value += small ? (low + 0.5f) * growth - logarithm(product) - 4.0f : T{};
    slope += small ? growth - reciprocals - 0.5f * inverse : T{};
  }
};

// A distribution's mass below a point and above it. The smaller keeps its relative accuracy.
struct Tails {
  double below, above;
};

// 1 / (1 + term(1) / (1 + term(2) / ...)), by Lentz's method.
template <class Term>
SALTUS_FUNCTION double continued_fraction(Term term) {
  constexpr int max_terms = 20000;
  const auto not_zero = [](double x) { return std::fabs(x) < 1e-300 ? 1e-300 : x; };
  double value = 1, up = 1, down = 0;
  for (int i = 1; i < max_terms; ++i) {
    const double numerator = term(i);
    down = 1 / not_zero(1 + numerator * down);
    up = not_zero(1 + numerator / up);
    value *= up * down;
    if (!(std::fabs(up * down - 1) > 1e-14)) break;
  }
  return 1 / value;
}

// The regularised incomplete gamma function (DLMF 8.9.1 and 8.9.2).
SALTUS_ONCE Tails gamma_tails(double a, double x) {
  if (x <= 0 || x > 1e300) return {double(x > 0), double(x <= 0)};
  const double front = std::exp(a * std::log(x) - x - log_gamma(a));
  if (x < a + 1) {
    const double below = front / a * continued_fraction([=](int i) {
                           return (i % 2 ? -(a + i / 2) : i / 2) * x / ((a + i - 1) * (a + i));
                         });
    return {below, 1 - below};
  }
  const double above = front / (x + 1 - a) * continued_fraction([=](int i) {
                         return i * (a - i) / ((x + 2 * i - 1 - a) * (x + 2 * i + 1 - a));
                       });
  return {1 - above, above};
}

// The regularised incomplete beta function at the x of these log odds (DLMF 8.17.22).
SALTUS_ONCE Tails beta_tails(double first, double second, double log_odds) {
  const bool mirror = log_odds > std::log((first + 1) / (second + 1));
  const double a = mirror ? second : first, b = mirror ? first : second;
  const double odds = std::exp(mirror ? -log_odds : log_odds), x = odds / (1 + odds);
  const double log_front =
      a * std::log(x) - b * std::log1p(odds) + log_gamma(a + b) - log_gamma(a + 1) - log_gamma(b);
  const double near = std::exp(log_front) * continued_fraction([=](int i) {
                        const int m = i / 2;
                        const double top = i % 2 ? -(a + m) * (a + b + m) : m * (b - m);
                        return top * x / ((a + i - 1) * (a + i));
                      });
  return mirror ? Tails{1 - near, near} : Tails{near, 1 - near};
}

}  // namespace SALTUS_ISA
}  // namespace saltus
