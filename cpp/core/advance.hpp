// Whole transitions of one chain: a move of the weights, then a Gibbs sweep over the scales.
#pragma once

#include "core/gibbs.hpp"
#include "core/nuts.hpp"
#include "core/trajectory.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

SALTUS_FUNCTION Stream stream_of(const Chains& chains, Index chain) {
  return {{chains.seed, chains.events[chain], chains.identity[chain]}};
}

// By how much the log of the step size should change, at unit gain.
SALTUS_FUNCTION double step_signal(const Dynamics& dynamics, const Outcome& outcome, Index size) {
  if (dynamics.adjusted) return outcome.acceptance - dynamics.target;
  if (outcome.diverging) return -1;
  // The variance of a step's energy error grows as the sixth power of the step size.
  const double variance = outcome.energy_error * outcome.energy_error / double(size);
  return at_most(at_least(std::log(dynamics.target / variance) / 6, -1.0), 0.5);
}

template <Team T, NetworkKernel Kernel>
class Sampler {
 public:
  template <Arena A>
  SALTUS_FUNCTION Sampler(Posterior<T, Kernel>& posterior, const Chains& chains,
                          const Dynamics& dynamics, A& arena)
      : team_(posterior.team),
        posterior_(posterior),
        chains_(chains),
        dynamics_(dynamics),
        integrator_(team_, posterior, dynamics.isokinetic, chains.rank, arena),
        nuts_(integrator_, dynamics.max_tree_depth, arena),
        spare_(posterior.make_point(arena)) {}

  SALTUS_FUNCTION void advance(Index chain, const Trace& trace) {
    const Index size = posterior_.size();
    auto& point = integrator_.point;
    Stream stream = stream_of(chains_, chain);
    double step_size = chains_.step_size[chain];
    copy(team_, size, chains_.weights + chain * size, point.position);
    copy(team_, size, chains_.velocity + chain * size, integrator_.velocity);
    integrator_.metric.select(chains_, chain);
    posterior_.condition(chains_.scales + chain * posterior_.model.scale_count);
    posterior_.evaluate(point);

    for (Index draw = 0; draw < trace.count && !team_.cancelled(); ++draw) {
      Outcome kept;
      for (Index t = 0; t < trace.thin && !team_.cancelled(); ++t) {
        const Outcome outcome = move(chain, stream, step_size, trace.power);
        gibbs_sweep(posterior_, point, stream);
        kept = accumulate(kept, outcome, trace.thin);
        if (!trace.gains) continue;
        const double gain = trace.gains[draw * trace.thin + t];
        step_size *= std::exp(gain * step_signal(dynamics_, outcome, size));
        step_size = at_most(at_least(step_size, min_step_size), max_step_size);
      }
      record(chain * trace.capacity + trace.first + draw, kept, step_size, trace);
    }

    copy(team_, size, point.position, chains_.weights + chain * size);
    copy(team_, size, integrator_.velocity, chains_.velocity + chain * size);
    team_.once([&] {
      chains_.events[chain] = stream.upcoming.number;
      chains_.step_size[chain] = step_size;
    });
  }

 private:
  using Dynamic = Integrator<T, Posterior<T, Kernel>>;
  // Control can always come back from these.
  static constexpr double min_step_size = 1e-20, max_step_size = 1e20;
  // Far above what Python allows. It keeps the conversion to an integer defined.
  static constexpr double max_steps = 1e9;

  SALTUS_FUNCTION Outcome move(Index chain, Stream& stream, double step_size, float* power) {
    integrator_.metric.follow(posterior_.inverse_scales(), float(posterior_.stiffness()));
    integrator_.update_force();
    const auto after_step = [&] {
      if (power) posterior_.add_power(integrator_.point, power + chain * posterior_.size());
    };

    // Jitter keeps trajectories from resonating with a period of the posterior.
    Generator random = stream.next().generator();
    step_size *= 1 + dynamics_.step_jitter * (2 * random.uniform() - 1);
    if (dynamics_.max_tree_depth > 0)
      return nuts_.transition(spare_, stream, step_size, after_step);
    const double length =
        chains_.steps[chain] * (1 + dynamics_.length_jitter * (2 * random.uniform() - 1));
    const double rounded = length + random.uniform();
    const Index steps = rounded >= 1 && rounded < max_steps ? Index(rounded) : 1;
    if (dynamics_.adjusted) {
      return adjusted_trajectory(integrator_, spare_, stream, step_size, steps, after_step);
    }
    return unadjusted_trajectory(integrator_, spare_, stream, step_size, steps,
                                 chains_.coherence[chain], after_step);
  }

  // A kept draw reports on all the transitions behind it, so thinning hides no divergence.
  static SALTUS_FUNCTION Outcome accumulate(const Outcome& earlier, Outcome latest, Index thin) {
    latest.acceptance = earlier.acceptance + latest.acceptance / double(thin);
    latest.steps += earlier.steps;
    latest.tree_depth = at_least(latest.tree_depth, earlier.tree_depth);
    latest.diverging |= earlier.diverging;
    latest.reached_max_tree_depth |= earlier.reached_max_tree_depth;
    return latest;
  }

  SALTUS_FUNCTION void record(Index slot, const Outcome& outcome, double step_size,
                              const Trace& trace) {
    const Index size = posterior_.size(), scale_count = posterior_.model.scale_count;
    copy(team_, size, integrator_.point.position, trace.weights + slot * size);
    copy(team_, scale_count, posterior_.scales, trace.scales + slot * scale_count);
    if (trace.gradients) copy(team_, size, posterior_.gradient(), trace.gradients + slot * size);
    const double log_density = joint_log_density(posterior_, integrator_.point);
    team_.once([&] {
      const auto put = [&](Statistic statistic, double value) {
        trace.statistics[slot * Index(Statistic::count) + Index(statistic)] = value;
      };
      put(Statistic::log_density, log_density);
      put(Statistic::acceptance_rate, outcome.acceptance);
      put(Statistic::step_size, step_size);
      put(Statistic::steps, double(outcome.steps));
      put(Statistic::diverging, outcome.diverging);
      put(Statistic::energy, outcome.kinetic_energy - log_density);
      put(Statistic::energy_error, outcome.energy_error);
      put(Statistic::tree_depth, double(outcome.tree_depth));
      put(Statistic::reached_max_tree_depth, outcome.reached_max_tree_depth);
    });
  }

  T& team_;
  Posterior<T, Kernel>& posterior_;
  const Chains& chains_;
  const Dynamics& dynamics_;
  Dynamic integrator_;
  Nuts<Dynamic> nuts_;
  typename Dynamic::Point spare_;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
