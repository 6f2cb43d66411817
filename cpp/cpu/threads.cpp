#include "cpu/threads.hpp"

#include <system_error>
#include <vector>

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

}  // namespace

void run_on_threads(Index count, const std::function<void(Index)>& work) {
  const auto run = [&](Index member) {
    [[maybe_unused]] const FlushSubnormals flush;
    work(member);
  };
  std::vector<std::thread> threads;
  threads.reserve(std::size_t(count));
  try {
    for (Index member = 1; member < count; ++member) threads.emplace_back(run, member);
  } catch (const std::system_error&) {
  }
  run(0);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace saltus
