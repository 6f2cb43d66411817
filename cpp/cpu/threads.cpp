#include "cpu/threads.hpp"

#include <system_error>
#include <vector>

#ifdef __linux__
#include <pthread.h>
#include <sched.h>
#endif
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace saltus {
namespace {

// Saturated units make subnormal gradients, which many processors handle a hundred times slower.
class FlushSubnormals {
 public:
#ifdef __x86_64__
  FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | flush_results | flush_operands); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned flush_results = 0x8000, flush_operands = 0x0040;
  unsigned saved_;
#endif
};

// Linux may queue a new thread behind its busy parent until a later clock tick, which takes longer
// than many calls do. Barring it from the parent's core for a moment moves it at once.
void move_off_this_core([[maybe_unused]] std::thread& thread) {
#ifdef __linux__
  cpu_set_t allowed;
  const int core = sched_getcpu();
  if (core < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (pthread_setaffinity_np(thread.native_handle(), sizeof others, &others) != 0) return;
  pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
#endif
}

}  // namespace

void run_on_threads(Index count, const std::function<void(Index)>& work) {
  const auto run = [&](Index member) {
    [[maybe_unused]] const FlushSubnormals flush;
    work(member);
  };
  // A thread must not end before it has been moved: its handle would then mean the caller.
  std::atomic<bool> all_placed{false};
  const auto run_and_wait = [&](Index member) {
    run(member);
    spin_until([&] { return all_placed.load(); });
  };
  std::vector<std::thread> threads;
  threads.reserve(std::size_t(count));
  try {
    for (Index member = 1; member < count; ++member) {
      move_off_this_core(threads.emplace_back(run_and_wait, member));
    }
  } catch (const std::system_error&) {
  }
  all_placed = true;
  run(0);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace saltus
