// The joint density of the weights and the logs of the learned scales, with every constant.
#pragma once

#include "core/conditional.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Calls visit(first scale, number of scales, weights under each) for each level of a group's
// scales.
template <class Visitor>
SALTUS_FUNCTION void each_level(const Group& group, Visitor visit) {
  const Index count = group.inputs * group.outputs;
  if (group.weight_scales != absent) visit(group.weight_scales, count, Index{1});
  if (group.input_scales != absent) visit(group.input_scales, group.inputs, group.outputs);
  if (group.scale != absent) visit(group.scale, Index{1}, count);
}

// What a point's log density lacks to be that of the targets and the weights, given the scales.
template <class P>
SALTUS_OUT_OF_LINE double log_constant(P& density) {
  const Model& model = density.model;
  const double* scales = density.scales;
  double total = 0;
  for (Index g = 0; g < model.group_count; ++g) {
    const Group& group = model.groups[g];
    total += double(group.inputs * group.outputs) *
             with_prior(group, [](auto prior) { return prior.normaliser(); });
    each_level(group, [&](Index first, Index count, Index members) {
      total -= double(members) * density.team.precise_sum(
                                     count, [&](Index s) { return std::log(scales[first + s]); });
    });
  }
  for (Index k = 0; k < model.likelihood.targets; ++k) {
    total += density.total_normaliser(k, density.noise_scale(k));
  }
  return total;
}

template <class P>
SALTUS_OUT_OF_LINE double joint_log_density(P& density, const typename P::Point& point) {
  const double hyperpriors = density.team.precise_sum(density.model.scale_count, [&](Index s) {
    return log_hyperprior(density.model.hyperpriors[s], density.scales[s]).value;
  });
  return point.log_density + log_constant(density) + hyperpriors;
}

// The joint density's derivative in the log of each scale.
template <class P>
SALTUS_FUNCTION void scale_gradient(P& density, const typename P::Point& point, double* slopes) {
  auto& team = density.team;
  const Model& model = density.model;
  const double* scales = density.scales;
  team.each(model.scale_count, [&](Index s) {
    slopes[s] = log_hyperprior(model.hyperpriors[s], scales[s]).scale_slope;
  });

  const float* deviations = density.deviations(point.position);
  for (Index g = 0; g < model.group_count; ++g) {
    const Group& group = model.groups[g];
    const float* weights = deviations + group.start;
    const float* inverse = density.inverse_scales() + group.start;
    with_prior(group, [&](auto prior) {
      const auto slope = [=](Index j) {
        const float z = weights[j] * inverse[j];
        return prior(z).slope * z - 1;
      };
      each_level(group, [&](Index first, Index count, Index members) {
        if (count == 1) {
          const double total = sum(team, members, slope);
          team.once([&] { slopes[first] += total; });
          return;
        }
        team.each(count, [&](Index s) {
          for (Index j = 0; j < members; ++j) slopes[first + s] += slope(s * members + j);
        });
      });
    });
  }

  const Likelihood& likelihood = model.likelihood;
  for (Index k = 0; likelihood.scales != absent && k < likelihood.targets; ++k) {
    const double scale = density.noise_scale(k);
    double slope = point.sums[likelihood.targets + k];
    if (likelihood.precision_factors_out) {
      slope -= 2 * fit_precision(likelihood, scale) * point.sums[k];
    }
    slope += density.over_rows(
        k, [&](double y) { return normaliser(likelihood, y, scale).scale_slope; });
    const double above_floor = scales[likelihood.scales + k] / scale;
    team.once([&] { slopes[likelihood.scales + k] += slope * above_floor * above_floor; });
  }
}

}  // namespace SALTUS_ISA
}  // namespace saltus
