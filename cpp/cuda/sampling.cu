// Runs an operation on chains in one launch, by handing the chains out to groups of blocks.
#include "core/operations.hpp"
#include "cuda/plan.hpp"
#include "cuda/rows.hpp"

namespace saltus::cuda {
namespace {

using GpuDensity = Conditional<GpuTeam, RowKernel>;

// From this many weights on, sharing the integrator's work saves more than the barriers cost.
constexpr Index min_weights_for_one_team = 4096;
// A block's share of a pass, in weights times rows, that is worth a barrier between blocks.
constexpr Index min_products_for_a_block = 1 << 16;

// Bytes of each kind of memory.
struct Footprint {
  Index shared, block, block_group;
};

// Blocks that hold copies of a chain write the same results. Only the squared gradients add up.
template <class Request>
SALTUS_FUNCTION void silence(Request&) {}
SALTUS_FUNCTION void silence(Advance& request) { request.trace.squared_gradients = nullptr; }

template <class Task>
struct ChainBody {
  DeviceModel model;
  Data data;
  typename Task::Request request;
  const std::int32_t* cancel;
  TileShape tile{};
  int group_size = 1;
  Index shared_capacity = 0;
  Footprint footprint{};
  char* memory = nullptr;  // each block_group's in turn: its common memory, then its blocks' own

  // Everything that a block works with.
  struct Workspace {
    SALTUS_FUNCTION Workspace(const ChainBody& body, int rank, char* shared, char* group_memory,
                              char* block_memory)
        : one_team(body.group_size > 1 && body.model.size >= min_weights_for_one_team),
          request(body.request),
          own(shared, body.shared_capacity, block_memory),
          common(nullptr, -1, group_memory),
          block_group(body.group_size, rank, common.take<unsigned>(1)),
          team(block_group, one_team, one_team ? common : own),
          kernel(body.model, body.data, body.tile, block_group, team, body.cancel, own, common),
          density(team, kernel, body.model, body.data, one_team ? common : own),
          task(density, request, one_team ? common : own) {
      if (!one_team && rank > 0) silence(request);
    }

    bool one_team;
    typename Task::Request request;
    TieredArena own, common;
    BlockGroup block_group;
    GpuTeam team;
    RowKernel kernel;
    GpuDensity density;
    Task task;
  };

  // On the host: builds a station on arenas that only count.
  void measure() {
    const Workspace workspace(*this, 0, nullptr, nullptr, nullptr);
    // Whole cache lines, so that no two blocks or groups share one.
    const auto padded = [](Index bytes) { return ceil_div(bytes, 128) * 128; };
    footprint = {workspace.own.shared_bytes, padded(workspace.own.global_bytes),
                 padded(workspace.common.global_bytes)};
  }

  SALTUS_FUNCTION Index group_bytes() const {
    return footprint.block_group + group_size * footprint.block;
  }

  SALTUS_FUNCTION void operator()(char* shared) const {
    const int block_group = block_index() / group_size, rank = block_index() % group_size;
    char* group_memory = memory + block_group * group_bytes();
    Workspace workspace(*this, rank, shared, group_memory,
                        group_memory + footprint.block_group + rank * footprint.block);
    workspace.kernel.network.prepare();
    for (Index chain = block_group; chain < request.count && !workspace.team.cancelled();
         chain += block_count() / group_size) {
      workspace.task(chain);
    }
  }
};

// The rows in most of a request's passes, or 0 for all.
template <class Request>
Index batch_rows(const Request&) {
  return 0;
}
Index batch_rows(const Advance& request) { return request.dynamics.batching.rows; }
Index batch_rows(const Optimize& request) { return request.schedule.batching.rows; }

// With chains enough to fill the device, each gets one block. Otherwise the spare multiprocessors
// share the rows.
int plan_group_size(const Job& job, Index rows, Index chains, const Limits& limits) {
  if (!limits.cooperative) return 1;
  const Index worthwhile = rows / ceil_div(min_products_for_a_block, job.model.size);
  const Index most = at_most(worthwhile, ceil_div(rows, panel_rows));
  return int(at_least(at_most(most, limits.multiprocessors / chains), Index{1}));
}

template <template <class> class Task>
void for_each_chain(const Job& job, const typename Task<GpuDensity>::Request& request) {
  if (request.count == 0) return;
  using Body = ChainBody<Task<GpuDensity>>;
  const Limits limits = current_limits();
  Body body{upload_model(job), job.data, request, job.cancel};
  const Index batch = batch_rows(request),
              rows = batch ? at_most(batch, job.data.rows) : job.data.rows;
  body.group_size = plan_group_size(job, rows, request.count, limits);
  body.tile = plan_tile(job, ceil_div(rows, body.group_size), use_for(request), limits);
  body.shared_capacity = limits.shared_bytes;
  body.measure();

  // Memory is taken for the block_groups that run at once, however many chains there are.
  const Index resident = resident_blocks<Body>(limits, body.footprint.shared);
  const Index block_groups = at_most(request.count, resident / body.group_size);
  body.memory = job.allocate(block_groups * body.group_bytes());
  launch(body, block_groups * body.group_size, body.footprint.shared, body.group_size > 1,
         job.stream);
}

}  // namespace

void run(const Job& job, const Evaluation& request) { for_each_chain<Evaluator>(job, request); }
void run(const Job& job, const Advance& request) { for_each_chain<Sampler>(job, request); }
void run(const Job& job, const Sweep& request) { for_each_chain<Sweeper>(job, request); }
void run(const Job& job, const Optimize& request) { for_each_chain<Adam>(job, request); }

}  // namespace saltus::cuda
