// Runs an operation on chains, by handing the chains out to threads.
#pragma once

#include "core/operations.hpp"
#include "cpu/kernels.hpp"
#include "cpu/random.hpp"
#include "cpu/rows.hpp"

namespace saltus {
inline namespace SALTUS_ISA {

using CpuDensity = Conditional<SimdTeam, RowKernel>;

// A leader that runs one chain at a time, and any threads that share its passes over the rows.
template <class Task>
struct ChainWorkers {
  ChainWorkers(const Job& job, const typename Task::Request& request, Index size)
      : team(job.cancel),
        kernel(job, job.data, use_for(request), size, arena),
        density(team, kernel, job.model, job.data, arena),
        task(density, request, arena) {}

  HeapArena arena;
  SimdTeam team;
  RowKernel kernel;
  CpuDensity density;
  Task task;
};

// All allocation happens before any thread starts, so none can fail while others wait for it.
template <template <class> class Task>
void for_each_chain(const Job& job, const typename Task<CpuDensity>::Request& request) {
  const Index leaders = at_most(job.threads, request.count);
  const Index segments = count_segments(job, job.data, job.data.rows);
  std::deque<ChainWorkers<Task<CpuDensity>>> groups;
  std::vector<std::pair<Index, Index>> posts;  // each thread's group, and its place in it
  for (Index c = 0; c < leaders; ++c) {
    const Index size = at_most(ceil_div(job.threads - c, leaders), segments);
    groups.emplace_back(job, request, size);
    // A leader comes before its assistants, so it exists if they do.
    for (Index member = 0; member < size; ++member) posts.emplace_back(c, member);
  }
  if (posts.empty()) return;

  std::atomic<Index> next{0};
  run_on_threads(Index(posts.size()), [&](Index thread) {
    auto& group = groups[posts[thread].first];
    if (const Index member = posts[thread].second) return group.kernel.assist(member);
    for (Index chain; !group.team.cancelled() && (chain = next++) < request.count;) {
      group.task(chain);
    }
    group.kernel.dismiss();
  });
}

}  // namespace SALTUS_ISA
}  // namespace saltus
