// A Metropolis move that multiplies a scale and all the weights under it by one factor, about their
// prior means.
//
// Given n weights, Gibbs can move their scale by only about 1 / sqrt(2 n). Where the data say
// little about the weights' size, this move crosses the scale's whole range at once. Together the
// two interweave the centred and the non-centred form of the prior (Yu and Meng 2011).
#pragma once

#include "core/gibbs.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// Tries one scale, chosen at random, for the price of one gradient. `spare` is a point to work in.
// The density's total gradient is left stale.
template <class P>
SALTUS_OUT_OF_LINE void rescale(P& density, typename P::Point& point, typename P::Point& spare,
                                Generator random) {
  // The factor's spread is itself random, since no one spread suits both weak and strong data.
  constexpr double least_spread = 0.05, most_spread = 2;
  const Model& model = density.model;
  const Group& group = model.groups[Index(random.uniform() * double(model.group_count))];
  if (group.scale == absent) return;
  Index index = group.scale, first = group.start, count = group.inputs * group.outputs;
  if (group.input_scales != absent && random.uniform() < 0.75) {
    const auto input = Index(random.uniform() * double(group.inputs));
    index = group.input_scales + input;
    first += input * group.outputs;
    count = group.outputs;
  }
  const Hyperprior& hyperprior = model.hyperpriors[index];
  if (hyperprior.family == HyperpriorFamily::fixed) return;

  const double spread = least_spread * std::pow(most_spread / least_spread, random.uniform());
  const float factor = float(std::exp(spread * random.normal()));
  const double before = density.scales[index], after = before * factor;
  if (!(std::fabs(std::log(after)) < max_log_scale)) return;
  const auto set = [&](double scale) {
    density.team.once([&] { density.scales[index] = scale; });
    density.refresh(group);
  };

  density.assign(spare, point);
  float* weights = point.position + first;
  const float* means = model.means ? model.means + first : nullptr;
  density.team.each(count, [=](Index j) {
    weights[j] = means ? means[j] + (weights[j] - means[j]) * factor : weights[j] * factor;
  });
  set(after);
  density.evaluate(point);
  // The weights' prior changes only in its normaliser, which the map's Jacobian cancels.
  const double log_ratio = point.log_density - spare.log_density +
                           log_hyperprior(hyperprior, after).value -
                           log_hyperprior(hyperprior, before).value;
  if (-random.exponential() < log_ratio) return;
  density.assign(point, spare);
  set(before);
}

}  // namespace SALTUS_ISA
}  // namespace saltus
