// The No-U-Turn sampler (Hoffman and Gelman 2014), with multinomial draws from the trajectory and
// the generalised U-turn criterion (Betancourt 2017). It is iterative: a stack of finished subtrees
// stands in for recursion, which a GPU block could not afford.
#pragma once

#include "core/integrator.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

template <class I>
class Nuts {
 public:
  using Point = typename I::Point;

  // With no depth it takes no memory, and must not be run.
  template <Arena A>
  SALTUS_FUNCTION Nuts(I& integrator, Index max_depth, A& arena)
      : integrator_(integrator), size_(integrator.size), max_depth_(max_depth) {
    if (max_depth == 0) return;
    candidate_ = integrator.density.make_point(arena);
    far_position_ = arena.template take<float>(size_);
    far_force_ = arena.template take<float>(size_);
    spans_ = arena.template take<float>(3 * size_ * (max_depth + 1));
  }

  // Leaves its draw in the integrator's point. `chosen` is a point to work in.
  template <class AfterStep>
  SALTUS_FUNCTION Outcome transition(Point& chosen, Stream& stream, double step_size,
                                     AfterStep after_step) {
    auto& team = integrator_.team;
    Point& point = integrator_.point;
    integrator_.refresh(stream.next());
    integrator_.density.assign(chosen, point);
    copy(team, size_, point.position, far_position_);
    copy(team, size_, integrator_.force, far_force_);
    open_span(0);

    Outcome outcome;
    const double start_energy = integrator_.kinetic_energy() - point.log_density;
    End near{point.log_density, 0}, far = near;
    const Event choices = stream.next();
    double log_weight = 0, direction = 1;
    bool turned = false;
    while (!turned && outcome.tree_depth < max_depth_) {
      Generator random = choices.generator(0x80000000 + outcome.tree_depth);
      if (random.uniform() < 0.5) {
        go_to_far_end(near, far);
        direction = -direction;
      }
      const Subtree subtree = grow(choices, direction * step_size, near, outcome, after_step);
      if (!subtree.valid) break;
      ++outcome.tree_depth;
      // Favouring the new half carries the draw further from the start.
      if (-random.exponential() < subtree.log_weight - log_weight) {
        integrator_.density.assign(chosen, candidate_);
        outcome.energy_error = subtree.energy_error;
      }
      log_weight = log_add(log_weight, subtree.log_weight);
      turned = merge(0);
      outcome.reached_max_tree_depth = !turned && outcome.tree_depth == max_depth_;
    }

    integrator_.density.assign(point, chosen);
    outcome.acceptance /= double(at_least(outcome.steps, Index{1}));
    outcome.kinetic_energy = start_energy + outcome.energy_error + point.log_density;
    return outcome;
  }

 private:
  // The scalars at one end of the trajectory.
  struct End {
    double log_density, energy_error;
  };

  struct Subtree {
    bool valid;
    double log_weight, energy_error;  // the latter at its candidate
  };

  // A stretch of the trajectory: the velocity at its first and last leaf, and the sum over all.
  // Span 0 is the whole tree, and the others are the stack.
  struct Span {
    float *first, *last, *total;
  };

  static SALTUS_OUT_OF_LINE double log_add(double a, double b) {
    return at_least(a, b) + std::log1p(std::exp(-std::fabs(a - b)));
  }

  SALTUS_FUNCTION Span span(Index level) const {
    float* base = spans_ + 3 * size_ * level;
    return {base, base + size_, base + 2 * size_};
  }

  SALTUS_FUNCTION void open_span(Index level) {
    const Span leaf = span(level);
    const float* v = integrator_.velocity;
    integrator_.team.each(size_,
                          [=](Index j) { leaf.first[j] = leaf.last[j] = leaf.total[j] = v[j]; });
  }

  // Joins the next span to this one, and returns whether the result has turned. Besides the whole,
  // it tests each half with the nearest leaf of the other: without that, a trajectory whose length
  // is near a multiple of the period slips through.
  SALTUS_OUT_OF_LINE bool merge(Index level) {
    const Span left = span(level), right = span(level + 1);
    const Sums<6> progress = integrator_.team.template sums<6>(size_, [=](Index j) {
      const float whole = left.total[j] + right.total[j];
      const float early = left.total[j] + right.first[j], late = left.last[j] + right.total[j];
      const Sums<6, float> terms{whole * left.first[j], whole * right.last[j],
                                 early * left.first[j], early * right.first[j],
                                 late * left.last[j],   late * right.last[j]};
      left.total[j] = whole;
      left.last[j] = right.last[j];
      return terms;
    });
    for (const double value : progress.value) {
      if (!(value > 0)) return true;
    }
    return false;
  }

  // Swaps the integrator's state with the one stored for the other end.
  SALTUS_FUNCTION void go_to_far_end(End& near, End& far) {
    const Span tree = span(0);
    float *position = integrator_.point.position, *force = integrator_.force;
    float *velocity = integrator_.velocity, *far_position = far_position_, *far_force = far_force_;
    integrator_.team.each(size_, [=](Index j) {
      const float near_position = position[j], near_force = force[j];
      position[j] = far_position[j];
      force[j] = far_force[j];
      velocity[j] = tree.first[j];
      far_position[j] = near_position;
      far_force[j] = near_force;
      tree.first[j] = tree.last[j];
      tree.last[j] = velocity[j];
    });
    const End swapped = near;
    near = far;
    far = swapped;
    integrator_.point.log_density = near.log_density;
  }

  // Builds as many leaves again as the tree has, into span 1, and draws a candidate among them.
  template <class AfterStep>
  SALTUS_FUNCTION Subtree grow(Event choices, double time, End& end, Outcome& outcome,
                               AfterStep after_step) {
    Subtree subtree{false, -HUGE_VAL, 0};
    Index level = 0;
    for (Index leaf = 0; leaf < Index{1} << outcome.tree_depth; ++leaf) {
      if (integrator_.team.cancelled()) return subtree;
      end.energy_error += integrator_.step(time);
      end.log_density = integrator_.point.log_density;
      ++outcome.steps;
      outcome.diverging = is_divergent(end.energy_error);
      if (outcome.diverging) return subtree;
      after_step();
      outcome.acceptance += std::exp(at_most(-end.energy_error, 0.0));

      subtree.log_weight = log_add(subtree.log_weight, -end.energy_error);
      const double share = std::exp(-end.energy_error - subtree.log_weight);
      if (choices.generator(outcome.steps).uniform() < share) {
        integrator_.density.assign(candidate_, integrator_.point);
        subtree.energy_error = end.energy_error;
      }

      // Each trailing one in the leaf's number completes a subtree.
      open_span(++level);
      for (Index bits = leaf; bits & 1; bits >>= 1) {
        if (merge(--level)) return subtree;
      }
    }
    subtree.valid = true;
    return subtree;
  }

  I& integrator_;
  Index size_, max_depth_;
  Point candidate_{};
  float* far_position_ = nullptr;
  float* far_force_ = nullptr;
  float* spans_ = nullptr;
};

}  // namespace SALTUS_ISA
}  // namespace saltus
