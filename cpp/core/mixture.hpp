// Summaries of the mixture over draws.
#pragma once

#include <cmath>

#include "core/math.hpp"
#include "core/records.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Stands in for minus infinity, whose difference from itself is NaN.
inline constexpr float lowest_log_likelihood = -3e38f;

// From sums over the draws, to the three entries of `Summary::moments`. The means are float32, so
// their squares are exact in float64, and the difference loses nothing that they held.
SALTUS_FUNCTION void write_moments(double means, double squares, double aleatorics, Index draws,
                                   double* out, Index stride) {
  const double count = double(draws), mean = means / count;
  out[0] = mean;
  out[stride] = at_least(squares / count - mean * mean, 0.0);
  out[2 * stride] = aleatorics / count;
}

template <class T>
struct DensityAt {
  T density, cdf, log_density_slope;
};

template <class T>
SALTUS_FORMULA DensityAt<T> unit_density(T z, const StudentTCdf& cdf_fit) {
  if (cdf_fit.df == 0) {
    const StandardNormal<T> normal(z);
    return {normal.density, normal.cdf, -z};
  }
  const float df = cdf_fit.df, inverse_spare = 1 / (df - 2), *fit = cdf_fit.fit;
  const T size = at_most(magnitude(z), splat<T>(1e9f)), excess = size * size * inverse_spare;
  const T x = 1.0f / (1.0f + excess), root = square_root(x);
  const T power = exponential(-0.5f * df * logarithm_of_one_plus(excess));
  const T t = 1.0f / (1.0f + 0.25f * sqrtf(df * inverse_spare) * size * root);
  const T tail =
      power * t *
      polynomial(1.0f - t, fit[0], fit[1], fit[2], fit[3], fit[4], fit[5], fit[6], fit[7]);
  return {cdf_fit.peak * power * root, z < 0.0f ? tail : 1.0f - tail,
          -(df + 1) * inverse_spare * z * x};
}

struct UnitLogistic {
  static constexpr float sd = 1.81379936f;  // at unit scale
};

template <class T>
SALTUS_FORMULA DensityAt<T> unit_density(T z, UnitLogistic law) {
  const T cdf = logistic(law.sd * z), rest = 1.0f - cdf;
  return {law.sd * cdf * rest, cdf, law.sd * (rest - cdf)};
}

// A quantile of a mixture of `unit_density`s, by Halley's method inside a shrinking bracket.
//
// `component(i, mean, sd)` reads a component and returns its weight, whose mean is 1. `any(mask)`
// says whether a comparison holds in some lane. `z` is a component's own quantile at `probability`.
// A lane stops moving once it has converged, so its result does not depend on its neighbours.
template <class T, class Unit, class Component, class Any>
SALTUS_FUNCTION T mixture_quantile(Index count, double probability, double z, const Unit unit,
                                   Component component, Any any) {
  // Only the lower tail has full relative accuracy, so an upper quantile is found in the mirror.
  const float mirror = probability > 0.5 ? -1.0f : 1.0f;
  const float wanted = float(at_most(probability, 1 - probability) * double(count));
  const float lower_z = mirror * float(z);

  // The components' own quantiles bracket the mixture's. The search starts where one component
  // with the mixture's mean and variance would have it.
  T low = splat<T>(HUGE_VALF), high = -low, narrowest = low, shifts{}, squares{}, origin, mean, sd;
  component(0, origin, sd);
  for (Index i = 0; i < count; ++i) {
    const auto weight = component(i, mean, sd);
    const T own = mirror * mean + lower_z * sd, shift = mean - origin;
    low = at_most(low, own);
    high = at_least(high, own);
    narrowest = at_most(narrowest, sd);
    shifts += weight * shift;
    squares += weight * (shift * shift + sd * sd);
  }
  const T shift = shifts / float(count);
  const T variance = at_least(squares / float(count) - shift * shift, T{});
  T x = mirror * (origin + shift) + lower_z * square_root(variance);
  x = x > low ? at_most(x, high) : low;

  constexpr int max_iterations = 100;
  constexpr Index run_length = 256;  // Summing in runs keeps many small terms from being lost.
  // A last step cubes an error that is small beside every component, and at least squares others.
  // These are relative errors of the probability, and a share of the narrowest sd.
  constexpr float smooth_tolerance = 0.05f, tolerance = 1e-4f, short_step = 0.03f;
  T active = splat<T>(1);
  for (int iteration = 0; iteration < max_iterations && any(active > 0.0f); ++iteration) {
    T mass{}, density{}, slope{};
    for (Index first = 0; first < count; first += run_length) {
      T run{};
      for (Index i = first; i < at_most(first + run_length, count); ++i) {
        const auto weight = component(i, mean, sd);
        const T inverse = 1.0f / sd;
        const DensityAt<T> law = unit_density((x - mirror * mean) * inverse, unit);
        const T own_density = law.density * (weight * inverse);
        run += weight * law.cdf;
        density += own_density;
        slope += own_density * (law.log_density_slope * inverse);
      }
      mass += run;
    }
    low = mass < wanted ? x : low;
    high = mass < wanted ? high : x;
    const T newton = (wanted - mass) / density, error = magnitude(wanted - mass) / wanted;
    const T halley = x + newton / clamp(1.0f + 0.5f * newton * slope / density, 0.5f, 2.0f);
    const T allowed = magnitude(newton) < short_step * narrowest ? splat<T>(smooth_tolerance)
                                                                 : splat<T>(tolerance);
    const auto close = error < allowed;
    const T fallback = close ? (error < tolerance ? x : at_most(at_least(halley, low), high))
                             : 0.5f * low + 0.5f * high;
    const T next = halley > low ? (halley < high ? halley : fallback) : fallback;
    const T moved = active > 0.0f ? next : x;
    active = close ? T{} : (magnitude(moved - x) > 0.0f ? active : T{});
    x = moved;
  }
  return mirror * x;
}

}  // namespace SALTUS_ISA
}  // namespace saltus
