// The operations on chains: each hands the chains out to crews of threads.
#pragma once

#include "core/adam.hpp"
#include "core/advance.hpp"
#include "cpu/kernels.hpp"
#include "cpu/rows.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

using CpuPosterior = Posterior<SimdTeam, RowKernel>;

// A leader that runs one chain at a time, and any threads that share its passes over the rows.
struct Crew {
  Crew(const Job& job, Index size)
      : size(size),
        team(job.cancel),
        kernel(job.model, job.data, size, arena),
        posterior(team, kernel, job.model, job.data, arena) {}

  Index size;
  HeapArena arena;
  SimdTeam team;
  RowKernel kernel;
  CpuPosterior posterior;
};

// `equip(crew)` allocates what a crew needs and returns the function that does one chain. All
// allocation happens before any thread starts, so no thread can fail while others wait for it.
template <class Equip>
void for_each_chain(const Job& job, Index chains, Equip equip) {
  const Index leaders = at_most(job.threads, chains);
  const Index segments = count_segments(job.model.network, job.data.rows);
  std::deque<Crew> crews;
  std::deque<decltype(equip(crews[0]))> tasks;
  std::vector<std::pair<Index, Index>> posts;  // each thread's crew, and its place in it
  for (Index c = 0; c < leaders; ++c) {
    crews.emplace_back(job, at_most(ceil_div(job.threads - c, leaders), segments));
    tasks.push_back(equip(crews.back()));
    // A leader comes before its assistants, so it exists if they do.
    for (Index member = 0; member < crews.back().size; ++member) posts.emplace_back(c, member);
  }
  if (posts.empty()) return;

  std::atomic<Index> next{0};
  run_on_threads(Index(posts.size()), [&](Index thread) {
    const auto [c, member] = posts[thread];
    if (member > 0) return crews[c].kernel.assist(member);
    for (Index chain; !crews[c].team.cancelled() && (chain = next++) < chains;) tasks[c](chain);
    crews[c].kernel.dismiss();
  });
}

// An operation that starts from one evaluation: visit(posterior, point, chain).
template <class Visitor>
void at_each_point(const Job& job, Index count, const float* weights, double* scales,
                   Visitor visit) {
  const Index size = job.model.network.size;
  for_each_chain(job, count, [&](Crew& crew) {
    return [&, point = crew.posterior.make_point(crew.arena)](Index chain) mutable {
      copy(crew.team, size, weights + chain * size, point.position);
      crew.posterior.condition(scales + chain * job.model.scale_count);
      crew.posterior.evaluate(point);
      visit(crew.posterior, point, chain);
    };
  });
}

inline void value_and_grad(const Job& job, const Evaluation& evaluation) {
  const Index size = job.model.network.size;
  at_each_point(
      job, evaluation.count, evaluation.weights, evaluation.scales,
      [&](CpuPosterior& posterior, CpuPosterior::Point& point, Index chain) {
        evaluation.log_density[chain] = joint_log_density(posterior, point);
        copy(posterior.team, size, posterior.gradient(), evaluation.weight_gradient + chain * size);
        scale_gradient(posterior, point, evaluation.scale_gradient + chain * job.model.scale_count);
      });
}

inline void gibbs(const Job& job, const Chains& chains) {
  at_each_point(job, chains.count, chains.weights, chains.scales,
                [&](CpuPosterior& posterior, CpuPosterior::Point& point, Index chain) {
                  Stream stream = stream_of(chains, chain);
                  gibbs_sweep(posterior, point, stream);
                  chains.events[chain] = stream.upcoming.number;
                });
}

inline void advance(const Job& job, const Chains& chains, const Dynamics& dynamics,
                    const Trace& trace) {
  for_each_chain(job, chains.count, [&](Crew& crew) {
    // On a cache line of its own, and at an address that does not change.
    struct alignas(64) Owned : Sampler<SimdTeam, RowKernel> {
      using Sampler::Sampler;
    };
    return [&, sampler = std::make_unique<Owned>(crew.posterior, chains, dynamics, crew.arena)](
               Index chain) { sampler->advance(chain, trace); };
  });
}

inline void optimize(const Job& job, const Chains& chains, const Ascent& ascent) {
  for_each_chain(job, chains.count, [&](Crew& crew) {
    return [&, adam = Adam(crew.team, crew.posterior, crew.arena)](Index chain) mutable {
      crew.posterior.condition(chains.scales + chain * job.model.scale_count);
      ascent.log_density[chain] = adam.ascend(chains.weights + chain * job.model.network.size,
                                              ascent.units, ascent.rates, ascent.steps);
    };
  });
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
