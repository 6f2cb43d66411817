// What the formulas behind core/likelihoods/general.hpp read and return.
#pragma once

#include "core/likelihoods/formula.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// See `Fact`.
template <class T>
struct Facts {
  T upper, size, constant, present;
};

template <class T>
struct Row : Observed<T>, Facts<T> {};

// Target k of a row, or of a vector of rows, under one draw.
template <class T>
struct Site {
  const Likelihood& likelihood;
  Index k;
  Noise noise;
  const float* extras;
  Columns<T> outputs;
  // A score puts the gradient in the extras first, and works in the columns after those.
  Columns<T> spare;

  // The target's own outputs lie `targets` apart.
  SALTUS_FORMULA T& output(Index c) const { return outputs[k + c * likelihood.targets]; }
  SALTUS_FORMULA T& scratch(Index c) const { return spare[likelihood.extras + c]; }
};

// A whole log probability, and its slopes in an output and in the log of a scale.
template <class T>
struct Term {
  T value, by_output, by_scale;
};

template <class T>
struct MeanAndVariance {
  T mean, variance;
};

template <class Mask, class T>
SALTUS_FORMULA Term<T> either(Mask mask, const Term<T>& a, const Term<T>& b) {
  return {mask ? a.value : b.value, mask ? a.by_output : b.by_output,
          mask ? a.by_scale : b.by_scale};
}

template <class T>
inline constexpr int lanes_of = sizeof(T) / sizeof(float);

template <class T>
struct Lanes {
  float value[lanes_of<T>];
};

template <class T>
SALTUS_FORMULA bool any_censored(const Row<T>& row) {
  const auto flags = reinterpret<Lanes<T>>(row.upper > row.y ? splat<T>(1) : T{});
  std::uint32_t found = 0;
  for (const float flag : flags.value) found |= reinterpret<std::uint32_t>(flag);
  return found;
}

// Infinite ends become so large that they act the same, and multiply to no NaN.
template <class T>
SALTUS_FORMULA T bounded(T z) {
  return clamp(z, -1e9f, 1e9f);
}

// log(1 + e^x).
template <class T>
SALTUS_FORMULA T softplus(T x) {
  return at_least(x, T{}) + logarithm_of_one_plus(exponential(-magnitude(x)));
}

}  // namespace SALTUS_ISA
}  // namespace saltus
