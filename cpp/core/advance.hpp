// Whole transitions of one chain: a move of the weights, perhaps a joint move of one scale with its
// weights, and a Gibbs sweep over all the scales.
#pragma once

#include "core/langevin.hpp"
#include "core/nuts.hpp"
#include "core/rescale.hpp"
#include "core/trajectory.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

// By how much the log of the step size should change, at unit gain.
SALTUS_FUNCTION double step_signal(const Dynamics& dynamics, const Outcome& outcome, Index size) {
  if (dynamics.move == Move::metropolis || dynamics.move == Move::nuts) {
    return outcome.acceptance - dynamics.target_accept;
  }
  if (outcome.diverging) return -1;
  if (const double budget = outcome.heat_budget) {
    // The heat grows as the square of the step size. The energy error's variance is twice its mean,
    // so where the mean is small, its square tells more than it does itself.
    const double heat = std::sqrt(1 + outcome.energy_error * outcome.energy_error) - 1;
    return at_least((1 - heat / budget) / 2, -1.0);
  }
  // The variance of a step's energy error grows as the sixth squared_gradients of the step size.
  const double variance = outcome.energy_error * outcome.energy_error / double(size);
  return at_most(at_least(std::log(dynamics.energy_variance / variance) / 6, -1.0), 0.5);
}

template <class P>
class Sampler {
 public:
  using Request = Advance;

  template <Arena A>
  SALTUS_FUNCTION Sampler(P& density, const Advance& request, A& arena)
      : team_(density.team),
        density_(density),
        chains_(request.chains),
        dynamics_(request.dynamics),
        trace_(request.trace),
        integrator_(team_, density, dynamics_.isokinetic, chains_.rank, arena),
        trajectory_(integrator_, arena),
        nuts_(integrator_, dynamics_.max_tree_depth, arena),
        minibatches_(density, dynamics_.batching, arena),
        spare_(density.make_point(arena)) {
    density.differentiates = !stochastic();
  }

  SALTUS_FUNCTION void operator()(Index chain) {
    const Index size = density_.size();
    auto& point = integrator_.point;
    Stream stream = stream_of(chains_, chain);
    double step_size = chains_.step_size[chain];
    copy(team_, size, chains_.weights + chain * size, point.position);
    copy(team_, size, chains_.velocity + chain * size, integrator_.velocity);
    integrator_.metric.select(chains_, chain);
    minibatches_.select(chains_, chain);
    density_.condition(chains_.scales, chain);
    density_.evaluate(point);

    for (Index draw = 0; draw < trace_.count && !team_.cancelled(); ++draw) {
      Outcome kept;
      for (Index t = 0; t < trace_.thin && !team_.cancelled(); ++t) {
        const Outcome outcome = move(chain, stream, step_size);
        Generator random = stream.next().generator();
        if (random.uniform() < dynamics_.rescale_rate * chains_.steps[chain]) {
          rescale(density_, point, spare_, random);
        }
        gibbs_sweep(density_, point, stream);
        kept = accumulate(kept, outcome, trace_.thin);
        // With no accept step to hold it back, the same step size would only diverge again.
        if (stochastic() && outcome.diverging) step_size = at_least(step_size / 2, min_step_size);
        if (!trace_.gains) continue;
        const double gain = trace_.gains[draw * trace_.thin + t];
        step_size *= std::exp(gain * step_signal(dynamics_, outcome, size));
        step_size = at_most(at_least(step_size, min_step_size), chains_.step_limit[chain]);
      }
      record(chain * trace_.capacity + trace_.first + draw, kept, step_size);
    }

    copy(team_, size, point.position, chains_.weights + chain * size);
    copy(team_, size, integrator_.velocity, chains_.velocity + chain * size);
    density_.save_scales(chains_.scales, chain);
    team_.once([&] {
      chains_.events[chain] = stream.upcoming.number;
      chains_.rows_read[chain] = minibatches_.rows_read;
      chains_.step_size[chain] = step_size;
    });
  }

 private:
  using Dynamic = Integrator<typename P::Members, P>;
  // Control can always come back from this.
  static constexpr double min_step_size = 1e-20;
  // Far above what Python allows. It keeps the conversion to an integer defined.
  static constexpr double max_steps = 1e9;

  SALTUS_FUNCTION bool stochastic() const { return dynamics_.move == Move::langevin; }

  SALTUS_FUNCTION Outcome move(Index chain, Stream& stream, double step_size) {
    integrator_.metric.follow(density_.inverse_scales(), density_.update_stiffness());
    integrator_.update_force();
    const auto after_step = [&] {
      if (trace_.squared_gradients)
        density_.add_squared_gradient(integrator_.point,
                                      trace_.squared_gradients + chain * density_.size());
    };

    // Jitter keeps trajectories from resonating with a period of the posterior.
    Generator random = stream.next().generator();
    step_size *= 1 + dynamics_.step_jitter * (2 * random.uniform() - 1);
    const double length =
        chains_.steps[chain] * (1 + dynamics_.length_jitter * (2 * random.uniform() - 1));
    const double rounded = length + random.uniform();
    const Index steps = rounded >= 1 && rounded < max_steps ? Index(rounded) : 1;
    const Path path{step_size, steps, chains_.decoherence_length[chain]};
    switch (dynamics_.move) {
      case Move::metropolis: return trajectory_.adjusted(spare_, stream, path, after_step);
      case Move::unadjusted:
        return trajectory_.unadjusted(spare_, stream, path, dynamics_.energy_variance, after_step);
      case Move::nuts: return nuts_.transition(spare_, stream, step_size, after_step);
      case Move::langevin:
        return langevin(integrator_, minibatches_, spare_, stream, dynamics_, step_size, steps,
                        after_step);
      case Move::count: break;
    }
    __builtin_unreachable();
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

  SALTUS_OUT_OF_LINE void record(Index slot, const Outcome& outcome, double step_size) {
    const Index size = density_.size();
    copy(team_, size, integrator_.point.position, trace_.weights + slot * size);
    density_.save_scales(trace_.scales, slot);
    if (trace_.gradients) copy(team_, size, density_.gradient(), trace_.gradients + slot * size);
    const double log_density = joint_log_density(density_, integrator_.point);
    team_.once([&] {
      const auto put = [&](Statistic statistic, double value) {
        trace_.statistics[slot * Index(Statistic::count) + Index(statistic)] = value;
      };
      put(Statistic::lp, log_density);
      put(Statistic::acceptance_rate, outcome.acceptance);
      put(Statistic::step_size, step_size);
      put(Statistic::n_steps, double(outcome.steps));
      put(Statistic::diverging, outcome.diverging);
      put(Statistic::energy, outcome.kinetic_energy - log_density);
      put(Statistic::energy_error, outcome.energy_error);
      put(Statistic::tree_depth, double(outcome.tree_depth));
      put(Statistic::reached_max_treedepth, outcome.reached_max_tree_depth);
    });
  }

  typename P::Members& team_;
  P& density_;
  const Chains& chains_;
  const Dynamics& dynamics_;
  const Trace& trace_;
  Dynamic integrator_;
  Trajectory<Dynamic> trajectory_;
  Nuts<Dynamic> nuts_;
  Minibatches<typename P::Members> minibatches_;
  typename Dynamic::Point spare_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
