// The probability that a target lies between two ends, either of which may be infinite.
#pragma once

#include "core/likelihoods/site.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// The ends and their distance, in units of the scale from the location.
template <class T>
struct Interval {
  T low, high, width;

  SALTUS_FORMULA Interval(T lower, T upper, T location, T inverse_scale)
      : low(bounded((lower - location) * inverse_scale)),
        high(bounded((upper - location) * inverse_scale)),
        width(clamp((upper - lower) * inverse_scale, 1e-30f, 1e9f)) {}
};

// In the terms of this file, `by_output` is in units of the scale.
template <class T>
SALTUS_FORMULA Term<T> normal_mass(Interval<T> ends) {
  // Mirrored so that `a` is the end nearer the middle, whose density is factored out.
  const T mirror = ends.low + ends.high < 0.0f ? splat<T>(-1) : splat<T>(1);
  const T a = mirror < 0.0f ? -ends.high : ends.low, b = mirror < 0.0f ? -ends.low : ends.high;
  const T peak = at_least(a, T{});
  const auto relative = [&](T z) { return exponential(0.5f * (peak - z) * (peak + z)); };
  const auto mills = [](T z) {
    const T t = 1.0f / (1.0f + 0.25f * magnitude(z));
    return t * mills_fit(t);
  };
  const T at_a = relative(a), at_b = relative(b), near = mills(a) * at_a;
  const T mass =
      at_least((a > 0.0f ? near : 2.50662827f - near) - mills(b) * at_b, splat<T>(1e-30f));
  const Term<T> wide{logarithm(mass) - 0.5f * peak * peak - float(log_sqrt_two_pi),
                     mirror * (at_a - at_b) / mass, (a * at_a - b * at_b) / mass};
  // That difference would cancel over a short interval, where the midpoint rule needs one term.
  const T middle = 0.5f * (ends.low + ends.high), square = middle * middle;
  const T bend = ends.width * ends.width * (1.0f / 24);
  const Term<T> narrow{
      logarithm(ends.width) - 0.5f * square - float(log_sqrt_two_pi) + bend * (square - 1.0f),
      middle * (1.0f - 2.0f * bend), square - 1.0f + bend * (2.0f - 4.0f * square)};
  return either(bend * (square + 1.0f) < 1e-3f, narrow, wide);
}

// Of the log of a Weibull variable, whose survival function is exp(-e^z).
template <class T>
SALTUS_FORMULA Term<T> gumbel_mass(Interval<T> ends) {
  const T a = clamp(ends.low, -80, 70), b = clamp(ends.high, -70, 80), before = exponential(a);
  const T width = at_most(ends.width, splat<T>(160));
  const T within = clamp(-exponential(b) * exponential_minus_one(-width), 1e-35f, 50);
  const T chance = -exponential_minus_one(-within), odds = exponential(-within) / chance;
  return {logarithm(chance) - before, before - odds * within,
          a * before - (within < 50.0f ? odds * (b * within + width * before) : T{})};
}

// The logistic's mass, as `factor * e^exponent`, which has no difference to cancel. Where the ends
// meet, it is the density at unit scale.
template <class T>
struct LogisticMass {
  T exponent, factor, by_output, by_scale;
  T below{}, above{}, by_width{};  // The ends' slopes are -below - by_width and above + by_width.

  SALTUS_FORMULA explicit LogisticMass(T z) {
    const T odds = exponential(-magnitude(z)), share = 1.0f / (1.0f + odds);
    exponent = -magnitude(z), factor = share * share;
    by_output = (z < 0.0f ? -share : share) * (1.0f - odds);
    by_scale = z * by_output - 1.0f;
  }

  SALTUS_FORMULA explicit LogisticMass(Interval<T> ends) {
    const T a = ends.low, b = ends.high, width = at_most(ends.width, splat<T>(80));
    const T odds_a = exponential(-magnitude(a)), odds_b = exponential(-magnitude(b));
    const T share_a = 1.0f / (1.0f + odds_a), share_b = 1.0f / (1.0f + odds_b);
    below = a < 0.0f ? odds_a * share_a : share_a;
    above = b > 0.0f ? odds_b * share_b : share_b;
    const T chance = -exponential_minus_one(-width), odds = (1.0f - chance) / chance;
    exponent = at_most(-a, T{}) + at_most(b, T{});
    factor = chance * share_a * share_b;
    by_output = below - above, by_width = odds;
    by_scale = a * below - b * above - width * odds;
  }
};

// For a distribution whose tails take a continued fraction, one censored row at a time, in float64.
// `tails(lane, end, output, log scale)` is at either end. The slopes are by differences.
template <class T, class TailsAt>
SALTUS_FUNCTION Term<T> mass_by_tails(const Row<T>& row, T lower, T output, T log_scale,
                                      TailsAt tails) {
  const auto y = reinterpret<Lanes<T>>(row.y), high = reinterpret<Lanes<T>>(row.upper),
             low = reinterpret<Lanes<T>>(lower), f = reinterpret<Lanes<T>>(output),
             s = reinterpret<Lanes<T>>(log_scale);
  Lanes<T> value{}, by_output{}, by_scale{};
  for (int lane = 0; lane < lanes_of<T>; ++lane) {
    if (!(high.value[lane] > y.value[lane])) continue;
    constexpr double step = 1e-5;
    double sums[2] = {};
    for (int point = 0; point < 5; ++point) {
      const double moved = f.value[lane] + step * ((point == 0) - (point == 1));
      const double scaled = s.value[lane] + step * ((point == 2) - (point == 3));
      const Tails a = tails(lane, low.value[lane], moved, scaled);
      const Tails b = tails(lane, high.value[lane], moved, scaled);
      const double mass = a.below > 0.5 ? a.above - b.above : b.below - a.below;
      const double log_mass = std::log(at_least(mass, 1e-300));
      if (point == 4) value.value[lane] = float(log_mass);
      sums[0] += log_mass * ((point == 0) - (point == 1));
      sums[1] += log_mass * ((point == 2) - (point == 3));
    }
    by_output.value[lane] = float(sums[0] / (2 * step));
    by_scale.value[lane] = float(sums[1] / (2 * step));
  }
  return {reinterpret<T>(value), reinterpret<T>(by_output), reinterpret<T>(by_scale)};
}

}  // namespace SALTUS_ISA
}  // namespace saltus
