// Runs an operation on chains in one launch, by handing the chains out to crews of blocks.
#include "core/operations.hpp"
#include "cuda/plan.hpp"
#include "cuda/rows.hpp"

namespace saltus::cuda {
namespace {

using GpuPosterior = Posterior<GpuTeam, RowKernel>;

// From this many weights on, sharing the integrator's work saves more than the barriers cost.
constexpr Index min_weights_for_one_team = 4096;
// A block's share of a pass, in weights times rows, that is worth a barrier between blocks.
constexpr Index min_products_for_a_block = 1 << 16;

// Bytes of each kind of memory.
struct Footprint {
  Index shared, block, crew;
};

// Blocks that hold copies of a chain write the same results. Only `power` is added to.
template <class Request>
SALTUS_FUNCTION void silence(Request&) {}
SALTUS_FUNCTION void silence(Advance& request) { request.trace.power = nullptr; }

template <class Operation>
struct ChainBody {
  Model model;
  Data data;
  typename Operation::Request request;
  const std::int32_t* cancel;
  TileShape tile{};
  int crew_size = 1;
  Index shared_capacity = 0;
  Footprint footprint{};
  char* memory = nullptr;  // each crew's in turn: its common memory, then its blocks' own

  // Everything that a block works with.
  struct Station {
    SALTUS_FUNCTION Station(const ChainBody& body, int rank, char* shared, char* crew_memory,
                            char* block_memory)
        : one_team(body.crew_size > 1 && body.model.network.size >= min_weights_for_one_team),
          request(body.request),
          own(shared, body.shared_capacity, block_memory),
          common(nullptr, -1, crew_memory),
          crew(body.crew_size, rank, common.take<unsigned>(1)),
          team(crew, one_team, one_team ? common : own),
          kernel(body.model, body.data, body.tile, crew, team, body.cancel, own, common),
          posterior(team, kernel, body.model, body.data, one_team ? common : own),
          operation(posterior, request, one_team ? common : own) {
      if (!one_team && rank > 0) silence(request);
    }

    bool one_team;
    typename Operation::Request request;
    TieredArena own, common;
    Crew crew;
    GpuTeam team;
    RowKernel kernel;
    GpuPosterior posterior;
    Operation operation;
  };

  // On the host: builds a station on arenas that only count.
  void measure() {
    const Station station(*this, 0, nullptr, nullptr, nullptr);
    // Whole cache lines, so that no two blocks or crews share one.
    const auto padded = [](Index bytes) { return ceil_div(bytes, 128) * 128; };
    footprint = {station.own.shared_bytes, padded(station.own.global_bytes),
                 padded(station.common.global_bytes)};
  }

  SALTUS_FUNCTION Index crew_bytes() const { return footprint.crew + crew_size * footprint.block; }

  SALTUS_FUNCTION void operator()(char* shared) const {
    const int crew = block_index() / crew_size, rank = block_index() % crew_size;
    char* crew_memory = memory + crew * crew_bytes();
    Station station(*this, rank, shared, crew_memory,
                    crew_memory + footprint.crew + rank * footprint.block);
    station.kernel.network.prepare();
    for (Index chain = crew; chain < request.count && !station.team.cancelled();
         chain += block_count() / crew_size) {
      station.operation(chain);
    }
  }
};

// The rows in most of a request's passes, or 0 for all.
template <class Request>
Index batch_rows(const Request&) {
  return 0;
}
Index batch_rows(const Advance& request) { return request.dynamics.batching.rows; }
Index batch_rows(const Optimize& request) { return request.ascent.batching.rows; }

// With chains enough to fill the device, each gets one block. Otherwise the spare multiprocessors
// share the rows.
int plan_crew(const Job& job, Index rows, Index chains, const Limits& limits) {
  if (!limits.cooperative) return 1;
  const Index worthwhile = rows / ceil_div(min_products_for_a_block, job.model.network.size);
  const Index most = at_most(worthwhile, ceil_div(rows, panel_rows));
  return int(at_least(at_most(most, limits.multiprocessors / chains), Index{1}));
}

template <template <class> class Operation>
void for_each_chain(const Job& job, const typename Operation<GpuPosterior>::Request& request) {
  if (request.count == 0) return;
  using Body = ChainBody<Operation<GpuPosterior>>;
  const Limits limits = current_limits();
  Body body{upload_model(job), job.data, request, job.cancel};
  const Index batch = batch_rows(request),
              rows = batch ? at_most(batch, job.data.rows) : job.data.rows;
  body.crew_size = plan_crew(job, rows, request.count, limits);
  body.tile = plan_tile(job, ceil_div(rows, body.crew_size), use_for(request), limits);
  body.shared_capacity = limits.shared_bytes;
  body.measure();

  // Memory is taken for the crews that run at once, however many chains there are.
  const Index resident = resident_blocks<Body>(limits, body.footprint.shared);
  const Index crews = at_most(request.count, resident / body.crew_size);
  body.memory = job.allocate(crews * body.crew_bytes());
  launch(body, crews * body.crew_size, body.footprint.shared, body.crew_size > 1, job.stream);
}

}  // namespace

void run(const Job& job, const Evaluation& request) { for_each_chain<Evaluator>(job, request); }
void run(const Job& job, const Advance& request) { for_each_chain<Sampler>(job, request); }
void run(const Job& job, const Sweep& request) { for_each_chain<Sweeper>(job, request); }
void run(const Job& job, const Optimize& request) { for_each_chain<Climber>(job, request); }

}  // namespace saltus::cuda
