// One Gibbs sweep over the prior scales and the noise, given the weights (Neal 1996, section 3.2).
#pragma once

#include "core/joint.hpp"
#include "core/random.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Learned scales live between 1e-15 and 1e15, where their squares fit in float32.
inline constexpr double max_log_scale = 34.5;

// The conjugate draw of a scale under `count` normal terms whose squares add up to `squares`.
SALTUS_OUT_OF_LINE double draw_conjugate_scale(Generator& random, const Hyperprior& hyperprior,
                                               double scale, double count, double squares) {
  double shape = hyperprior.first, rate = hyperprior.second;
  if (hyperprior.family == HyperpriorFamily::half_cauchy) {
    // A half-Cauchy's precision is Gamma(1/2) with a Gamma(1/2) rate (Makalic and Schmidt 2016).
    shape = 0.5;
    rate = random.exponential() / (1 / (scale * scale) + 1 / (hyperprior.first * hyperprior.first));
  }
  const double drawn = std::sqrt((rate + squares / 2) / random.gamma(shape + count / 2));
  return std::fabs(std::log(drawn)) < max_log_scale ? drawn : scale;
}

// A slice step on the log of a scale, with stepping out and shrinkage (Neal 2003). `current` is
// log_likelihood(scale). The last call of `log_likelihood` is at the result, unless that is
// `scale`.
template <class LogLikelihood>
SALTUS_FUNCTION double draw_slice_scale(Generator& random, const Hyperprior& hyperprior,
                                        double scale, double current, double width,
                                        LogLikelihood log_likelihood) {
  constexpr int max_widths = 32, max_shrinks = 64;
  const double level = current + log_hyperprior(hyperprior, scale).value - random.exponential();
  const auto inside = [&](double x) {
    if (!(std::fabs(x) < max_log_scale)) return false;
    return log_likelihood(std::exp(x)) + log_hyperprior(hyperprior, std::exp(x)).value > level;
  };
  const double start = std::log(scale);
  double low = start - width * random.uniform(), high = low + width;
  int down = int(max_widths * random.uniform()), up = max_widths - 1 - down;
  for (; down > 0 && inside(low); --down) low -= width;
  for (; up > 0 && inside(high); --up) high += width;
  for (int shrink = 0; shrink < max_shrinks; ++shrink) {
    const double x = low + (high - low) * random.uniform();
    if (inside(x)) return std::exp(x);
    (x < start ? low : high) = x;
  }
  return scale;
}

// About four posterior sds of a log scale under `count` terms, but wide enough that stepping out
// can follow a scale that is still far from home.
SALTUS_FUNCTION double slice_width(double count) { return at_least(4 / std::sqrt(count + 1), 0.1); }

// `total_penalty(c)` is the prior's penalty on the scale's weights, were the scale divided by c.
template <class TotalPenalty>
SALTUS_FUNCTION double draw_prior_scale(Generator random, const Hyperprior& hyperprior,
                                        PriorFamily family, double scale, double count,
                                        TotalPenalty total_penalty) {
  if (hyperprior.family == HyperpriorFamily::fixed) return scale;
  if (family == PriorFamily::normal) {
    const double squares = 2 * total_penalty(1.0f) * scale * scale;
    return draw_conjugate_scale(random, hyperprior, scale, count, squares);
  }
  const auto log_likelihood = [&](double other) {
    return -total_penalty(float(scale / other)) - count * std::log(other);
  };
  return draw_slice_scale(random, hyperprior, scale, log_likelihood(scale), slice_width(count),
                          log_likelihood);
}

template <class P>
SALTUS_OUT_OF_LINE void sweep_group(P& density, const Group& group, const float* deviations,
                                    Stream& stream) {
  auto& team = density.team;
  const float* weights = deviations + group.start;
  const float* inverse = density.inverse_scales() + group.start;
  each_level(group, [&](Index first, Index count, Index members) {
    const Hyperprior* hyperpriors = density.model.hyperpriors + first;
    if (hyperpriors->family == HyperpriorFamily::fixed) return;
    double* scales = density.scales + first;
    const Event event = stream.next();
    with_prior(group, [&](auto prior) {
      const auto draw = [&](Index s, auto total_penalty) {
        return draw_prior_scale(event.generator(s), hyperpriors[s], group.family, scales[s],
                                double(members), total_penalty);
      };
      // One scale takes the whole team. Many take one member each.
      if (count == 1) {
        const double drawn = draw(0, [&](float c) {
          return sum(team, members,
                     [=](Index j) { return prior(weights[j] * inverse[j] * c).value; });
        });
        team.once([&] { *scales = drawn; });
        return;
      }
      team.each(count, [&](Index s) {
        scales[s] = draw(s, [&](float c) {
          double total = 0;
          for (Index j = s * members; j < (s + 1) * members; ++j) {
            total += prior(weights[j] * inverse[j] * c).value;
          }
          return total;
        });
      });
    });
    density.refresh(group);
  });
}

// Returns whether the point's data gradient has gone stale.
template <class P>
SALTUS_OUT_OF_LINE bool sweep_noise(P& density, typename P::Point& point, Stream& stream) {
  const Likelihood& likelihood = density.model.likelihood;
  if (likelihood.scales == absent) return false;
  const bool factored = likelihood.precision_factors_out;
  bool moved = false;
  for (Index k = 0; k < likelihood.targets; ++k) {
    const Hyperprior& hyperprior = density.model.hyperpriors[likelihood.scales + k];
    if (hyperprior.family == HyperpriorFamily::fixed) continue;
    double* slot = density.scales + likelihood.scales + k;
    const auto set = [&](double scale) {
      density.team.once([&] { *slot = scale; });
      density.refresh_noise();
    };
    const auto log_likelihood = [&](double scale) {
      const double total = density.with_floor(k, scale);
      return fit_precision(likelihood, total) * point.sums[k] + density.total_normaliser(k, total);
    };
    const auto refitted = [&](double scale) {
      if (!factored) {
        set(scale);
        density.evaluate_fit(point);
      }
      return log_likelihood(scale);
    };

    Generator random = stream.next().generator();
    const double scale = *slot, count = density.over_rows(k, [](double) { return 1.0; });
    set(factored && likelihood.floors[k] == 0
            ? draw_conjugate_scale(random, hyperprior, scale, count, -2 * point.sums[k])
            : draw_slice_scale(random, hyperprior, scale, log_likelihood(scale), slice_width(count),
                               refitted));
    moved = true;
  }
  return moved && !(factored && likelihood.targets == 1);
}

// Leaves the point as a fresh evaluation under the new scales would.
template <class P>
SALTUS_FUNCTION void gibbs_sweep(P& density, typename P::Point& point, Stream& stream) {
  const float* deviations = density.deviations(point.position);
  for (Index g = 0; g < density.model.group_count; ++g) {
    sweep_group(density, density.model.groups[g], deviations, stream);
  }
  if (sweep_noise(density, point, stream)) {
    density.evaluate(point);
  } else {
    density.combine(point);
  }
}

}  // namespace SALTUS_ISA
}  // namespace saltus
