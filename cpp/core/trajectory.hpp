// Transitions of a set length: HMC (Duane, Kennedy, Pendleton and Roweth 1987), its isokinetic
// form MAMS (Robnik, Cohn-Gordon and Seljak 2025), and the unadjusted MCLMC.
#pragma once

#include "core/integrator.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

struct Path {
  double step_size;
  Index steps;
  double decoherence_length;  // the time in which the velocity is forgotten; 0 keeps none of it

  SALTUS_FUNCTION double persistence(Index over_steps) const {
    return decoherence_length > 0 ? std::exp(-step_size * double(over_steps) / decoherence_length)
                                  : 0;
  }
};

// Each transition leaves its draw in the integrator's point. `start` is a point to work in, and
// `after_step` is called after each step.
template <class I>
class Trajectory {
 public:
  using Point = typename I::Point;

  template <Arena A>
  SALTUS_FUNCTION Trajectory(I& integrator, A& arena)
      : integrator_(integrator), start_velocity_(arena.template take<float>(integrator.size)) {}

  // A refreshed velocity, a trajectory, and a Metropolis test of its end. Where part of the
  // velocity persists, a rejection must reverse it (Horowitz 1991). Accepted trajectories then join
  // into one long path, with a draw and a Gibbs sweep at each joint.
  template <class AfterStep>
  SALTUS_FUNCTION Outcome adjusted(Point& start, Stream& stream, Path path, AfterStep after_step) {
    auto& team = integrator_.team;
    float *velocity = integrator_.velocity, *start_velocity = start_velocity_;
    integrator_.refresh(stream.next(), path.persistence(path.steps));
    integrator_.density.assign(start, integrator_.point);
    copy(team, integrator_.size, velocity, start_velocity);

    Outcome outcome;
    while (outcome.steps < path.steps && !outcome.diverging && !team.cancelled()) {
      outcome.energy_error += integrator_.step(path.step_size);
      ++outcome.steps;
      outcome.diverging = is_divergent(outcome.energy_error);
      if (!outcome.diverging) after_step();
    }

    const bool complete = outcome.steps == path.steps && !outcome.diverging;
    outcome.acceptance = complete ? std::exp(at_most(-outcome.energy_error, 0.0)) : 0;
    if (!(stream.next().generator().uniform() < outcome.acceptance)) {
      integrator_.density.assign(integrator_.point, start);
      team.each(integrator_.size, [=](Index j) { velocity[j] = -start_velocity[j]; });
    }
    outcome.kinetic_energy = integrator_.kinetic_energy();
    return outcome;
  }

  // Steps with friction and no Metropolis test. It reports the root mean square of the steps'
  // energy errors. A run of steps is undone if one is far beyond the intended `energy_variance` per
  // weight.
  template <class AfterStep>
  SALTUS_FUNCTION Outcome unadjusted(Point& start, Stream& stream, Path path,
                                     double energy_variance, AfterStep after_step) {
    integrator_.density.assign(start, integrator_.point);
    const double persistence = path.persistence(1);
    // A rare large error heats the chain, and weakly held scales would run away on that heat.
    const double threshold = 1 + 8 * std::sqrt(energy_variance * double(integrator_.size));
    Outcome outcome;
    double squares = 0;
    while (outcome.steps < path.steps && !outcome.diverging && !integrator_.team.cancelled()) {
      integrator_.refresh(stream.next(), persistence);
      const double error = integrator_.step(path.step_size);
      squares += error * error;
      ++outcome.steps;
      outcome.diverging = is_divergent(error, threshold);
      if (!outcome.diverging) after_step();
    }

    if (outcome.diverging) {
      integrator_.density.assign(integrator_.point, start);
      integrator_.refresh(stream.next());
    }
    outcome.acceptance = outcome.diverging ? 0 : 1;
    outcome.kinetic_energy = integrator_.kinetic_energy();
    outcome.energy_error = std::sqrt(squares / double(at_least(outcome.steps, Index{1})));
    return outcome;
  }

 private:
  I& integrator_;
  float* start_velocity_;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
