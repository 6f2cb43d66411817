// The contract's operations on chains, with `Sampler` in advance.hpp and `Climber` in adam.hpp.
//
// Each is built once for a team, taking all the memory that it will need, and is then called for
// one chain after another. It reads the chain's state before its first pass over the rows, and
// writes it after the last.
#pragma once

#include "core/adam.hpp"
#include "core/advance.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// The start of an operation that needs one evaluation.
template <class P>
struct AtPoint {
  P& posterior;
  typename P::Point point;

  SALTUS_FUNCTION void evaluate(const float* weights, const double* scales, Index chain) {
    copy(posterior.team, posterior.size(), weights + chain * posterior.size(), point.position);
    posterior.condition(scales, chain);
    posterior.evaluate(point);
  }
};

// `value_and_grad`
template <class P>
class Evaluator {
 public:
  using Request = Evaluation;

  template <Arena A>
  SALTUS_FUNCTION Evaluator(P& posterior, const Evaluation& request, A& arena)
      : request_(request),
        at_{posterior, posterior.make_point(arena)},
        slopes_(arena.template take<double>(posterior.model.scale_count)) {}

  SALTUS_FUNCTION void operator()(Index chain) {
    P& posterior = at_.posterior;
    const Index size = posterior.size(), scales = posterior.model.scale_count;
    at_.evaluate(request_.weights, request_.scales, chain);
    const double log_density = joint_log_density(posterior, at_.point);
    scale_gradient(posterior, at_.point, slopes_);
    const Index sums = 2 * posterior.model.likelihood.targets;
    if (request_.sums) copy(posterior.team, sums, at_.point.sums, request_.sums + chain * sums);
    const float* gradient = request_.sums ? at_.point.data_gradient : posterior.gradient();
    copy(posterior.team, size, gradient, request_.weight_gradient + chain * size);
    copy(posterior.team, scales, slopes_, request_.scale_gradient + chain * scales);
    posterior.team.once([&] { request_.log_density[chain] = log_density; });
  }

 private:
  const Evaluation& request_;
  AtPoint<P> at_;
  double* slopes_;
};

// `gibbs`
template <class P>
class Sweeper {
 public:
  using Request = Sweep;

  template <Arena A>
  SALTUS_FUNCTION Sweeper(P& posterior, const Sweep& request, A& arena)
      : chains_(request.chains), at_{posterior, posterior.make_point(arena)} {}

  SALTUS_FUNCTION void operator()(Index chain) {
    Stream stream = stream_of(chains_, chain);
    at_.evaluate(chains_.weights, chains_.scales, chain);
    gibbs_sweep(at_.posterior, at_.point, stream);
    at_.posterior.save_scales(chains_.scales, chain);
    at_.posterior.team.once([&] { chains_.events[chain] = stream.upcoming.number; });
  }

 private:
  const Chains& chains_;
  AtPoint<P> at_;
};

}  // namespace SALTUS_TARGET
}  // namespace saltus
