// A mixture of K logistic distributions for each target.
//
// The first output is the first component's location. Each of the other 3 K - 2 gives a `feature`:
// the other locations' distances from it, the first size, the other sizes' distances from that, and
// the other components' log odds. A scale is the softplus of its size, since an exponential would
// let a component of no weight carry off the mean.
//
// A feature is an offset plus a gain times its output.
// Both are extras, so the data decide how much of the noise's shape depends on the inputs.
#pragma once

#include "core/likelihoods/censored.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <class T>
class LogisticMixture {
 public:
  static constexpr Index scratch_per_component = 5;

  SALTUS_FORMULA explicit LogisticMixture(const Site<T>& site)
      : site_(site),
        count_(site.likelihood.components),
        features_(3 * count_ - 2),
        first_(2 * features_ * site.k),
        floor_(float(site.likelihood.floors[site.k])) {}

  SALTUS_FORMULA T score(const Row<T>& row) const {
    const auto slot = [&](Index j, Index part) -> T& {
      return site_.scratch(scratch_per_component * j + part);
    };
    const bool censored = any_censored(row);
    T top = splat<T>(-HUGE_VALF), top_logit{};
    for (Index j = 0; j < count_; ++j) {
      const Component own = component(j);
      const T inverse = 1.0f / own.scale;
      const LogisticMass<T> mass =
          censored ? LogisticMass<T>(Interval<T>(row.y, row.upper, own.location, inverse))
                   : LogisticMass<T>(bounded((row.y - own.location) * inverse));
      T factor = mass.factor * inverse;
      // An exact row is an interval of the least width.
      if (censored) factor = row.upper > row.y ? mass.factor : mass.factor * 1e30f * inverse;
      slot(j, 0) = own.logit + mass.exponent;
      slot(j, 1) = factor;
      slot(j, 2) = mass.by_output * inverse;
      slot(j, 3) = mass.by_scale * own.scale_slope * inverse;
      slot(j, 4) = own.logit;
      top = at_least(top, slot(j, 0)), top_logit = at_least(top_logit, own.logit);
    }
    T total{}, all_odds{};
    for (Index j = 0; j < count_; ++j) {
      total += slot(j, 0) = exponential(slot(j, 0) - top) * slot(j, 1);
      all_odds += slot(j, 4) = exponential(slot(j, 4) - top_logit);
    }
    const T of_total = row.weight / total, of_odds = row.weight / all_odds;
    T by_location{}, by_scale{};
    for (Index j = 0; j < count_; ++j) {
      const T share = slot(j, 0) * of_total;
      by_location += share * slot(j, 2), by_scale += share * slot(j, 3);
      if (j == 0) continue;
      pull_back(j, share * slot(j, 2));
      pull_back(count_ + j, share * slot(j, 3));
      pull_back(2 * count_ - 1 + j, share - slot(j, 4) * of_odds);
    }
    site_.output(0) = by_location;
    pull_back(count_, by_scale);
    return logarithm(total / all_odds) + (top - top_logit);
  }

  SALTUS_FORMULA MeanAndVariance<T> moments() const {
    T total{}, mean{}, squares{};
    each_component([&](Index, T location, T scale, T weight) {
      const MeanAndVariance<T> part = through_knots(location, scale);
      const T shift = part.mean - mean, share = weight / at_least(total + weight, splat<T>(1e-37f));
      squares += weight * part.variance + total * share * shift * shift;
      mean += share * shift;
      total += weight;
    });
    return {mean, squares};
  }

  // Calls visit(j, location, scale, weight) for each component.
  template <class Visitor>
  SALTUS_FORMULA void each_component(Visitor visit) const {
    T top{}, total{};
    for (Index j = 1; j < count_; ++j) top = at_least(top, logit(j));
    for (Index j = 0; j < count_; ++j) total += exponential(logit(j) - top);
    for (Index j = 0; j < count_; ++j) {
      const Component own = component(j);
      visit(j, own.location, own.scale, exponential(own.logit - top) / total);
    }
  }

 private:
  struct Component {
    T location, scale, scale_slope, logit;
  };

  SALTUS_FORMULA float gain(Index c) const {
    return 0.5f * site_.extras[first_ + features_ + c - 1];
  }
  SALTUS_FORMULA T feature(Index c) const {
    return site_.extras[first_ + c - 1] + gain(c) * site_.output(c);
  }
  SALTUS_FORMULA void pull_back(Index c, T slope) const {
    site_.spare[first_ + c - 1] = slope;
    site_.spare[first_ + features_ + c - 1] = 0.5f * slope * site_.output(c);
    site_.output(c) = slope * gain(c);
  }

  SALTUS_FORMULA T logit(Index j) const { return j ? feature(2 * count_ - 1 + j) : T{}; }

  SALTUS_FORMULA Component component(Index j) const {
    const T size =
        at_least(j ? feature(count_) + feature(count_ + j) : feature(count_), splat<T>(-15));
    const T odds = exponential(-magnitude(size));
    return {j ? site_.output(0) + feature(j) : site_.output(0),
            at_least(size, T{}) + logarithm_of_one_plus(odds) + floor_,
            (size < 0.0f ? odds : splat<T>(1)) / (1.0f + odds), logit(j)};
  }

  // The exact moments of a piecewise linear function of a logistic variable. They are those of the
  // piece that holds the location, and each knot adds what the tail beyond it changes.
  SALTUS_FORMULA MeanAndVariance<T> through_knots(T location, T scale) const {
    const Index count = site_.likelihood.knot_count;
    const Knot* knots = site_.likelihood.knots + site_.k * count;
    T value = location, slope = splat<T>(1), shift{}, square{};
    for (Index i = 0; i < count; ++i) {
      const Knot& knot = knots[i];
      const T distance = location - float(knot.at);
      if (i == 0) {
        slope = splat<T>(float(knot.left_slope));
        value = float(knot.left) + slope * distance;
      }
      slope = distance < 0.0f ? slope : splat<T>(float(knot.right_slope));
      value = distance < 0.0f ? value : float(knot.right) + slope * distance;
    }
    const T inverse = 1.0f / scale;
    for (Index i = 0; i < count; ++i) {
      const Knot& knot = knots[i];
      const float before = float(knot.left_slope), after = float(knot.right_slope);
      const T distance = location - float(knot.at), far = magnitude(distance) * inverse;
      const T sign = distance < 0.0f ? splat<T>(1) : splat<T>(-1);
      const T odds = far < 50.0f ? exponential(-far) : T{};
      // The tail's mass, and its first two moments beyond the knot: fits of log(1 + x) / x and of
      // the dilogarithm's -Li2(-x) / x.
      const T mass = sign * odds / (1.0f + odds);
      const T first = scale * odds *
                      polynomial(odds, 0.999999814f, -0.499974606f, 0.332762834f, -0.245000547f,
                                 0.177579463f, -0.107863651f, 0.0442194388f, -0.00857570159f);
      const T second = 2.0f * sign * scale * scale * odds *
                       polynomial(odds, 0.999999807f, -0.249979689f, 0.110762013f, -0.0601853066f,
                                  0.0322830971f, -0.0130499906f, 0.0026372521f);
      const T left = float(knot.left) - value, right = float(knot.right) - value;
      const T jump = float(knot.right - knot.left) * mass;
      shift += jump + (after - before) * first;
      square += jump * (left + right) + 2.0f * (right * after - left * before) * first +
                (after * after - before * before) * second;
    }
    square += float(pi * pi / 3) * (slope * scale) * (slope * scale);
    return {value + shift, at_least(square - shift * shift, T{})};
  }

  const Site<T> site_;
  const Index count_, features_, first_;
  const float floor_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
