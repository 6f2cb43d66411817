// Runs an operation on chains, by handing the chains out to crews of threads.
#pragma once

#include "core/operations.hpp"
#include "cpu/kernels.hpp"
#include "cpu/random.hpp"
#include "cpu/rows.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

using CpuPosterior = Posterior<SimdTeam, RowKernel>;

// A leader that runs one chain at a time, and any threads that share its passes over the rows.
template <class Operation>
struct Crew {
  Crew(const Job& job, const typename Operation::Request& request, Index size)
      : team(job.cancel),
        kernel(job.model, job.data, use_for(request), size, arena),
        posterior(team, kernel, job.model, job.data, arena),
        operation(posterior, request, arena) {}

  HeapArena arena;
  SimdTeam team;
  RowKernel kernel;
  CpuPosterior posterior;
  Operation operation;
};

// All allocation happens before any thread starts, so none can fail while others wait for it.
template <template <class> class Operation>
void for_each_chain(const Job& job, const typename Operation<CpuPosterior>::Request& request) {
  const Index leaders = at_most(job.threads, request.count);
  const Index segments = count_segments(job.model.network, job.data, job.data.rows);
  std::deque<Crew<Operation<CpuPosterior>>> crews;
  std::vector<std::pair<Index, Index>> posts;  // each thread's crew, and its place in it
  for (Index c = 0; c < leaders; ++c) {
    const Index size = at_most(ceil_div(job.threads - c, leaders), segments);
    crews.emplace_back(job, request, size);
    // A leader comes before its assistants, so it exists if they do.
    for (Index member = 0; member < size; ++member) posts.emplace_back(c, member);
  }
  if (posts.empty()) return;

  std::atomic<Index> next{0};
  run_on_threads(Index(posts.size()), [&](Index thread) {
    auto& crew = crews[posts[thread].first];
    if (const Index member = posts[thread].second) return crew.kernel.assist(member);
    for (Index chain; !crew.team.cancelled() && (chain = next++) < request.count;) {
      crew.operation(chain);
    }
    crew.kernel.dismiss();
  });
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
