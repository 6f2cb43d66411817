// Special functions in float64, for normalisers.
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

}  // namespace SALTUS_ISA
}  // namespace saltus
