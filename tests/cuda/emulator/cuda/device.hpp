// Takes the place of cpp/cuda/device.hpp, so that the kernels' own source runs on the host.
//
// Every GPU thread is a user-level thread, which runs until it reaches a barrier. So one thread
// gets as far ahead of the others as the barriers allow, and a missing one shows as a wrong result.
// The order of the threads is reversed from one launch to the next, and shared memory starts as
// NaN.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "core/portable.hpp"

#ifndef EMULATED_BLOCK_THREADS
#define EMULATED_BLOCK_THREADS 64
#endif

namespace saltus::cuda {

inline constexpr int warp_size = 32, block_threads = EMULATED_BLOCK_THREADS;

namespace emulator {

struct Barrier {
  int arrived = 0;
  unsigned round = 0;
};

struct Block {
  Barrier barrier, warps[block_threads / warp_size];
  double mail[2][block_threads];
  std::vector<char> shared;
};

struct Thread {
  static constexpr std::size_t stack_bytes = 1 << 17;
  std::unique_ptr<char[]> stack{new char[stack_bytes]};
  jmp_buf context;
  int index = 0;
  bool finished = false;
};

// Launches hold the GIL, so there is one at a time.
struct Grid {
  std::vector<std::unique_ptr<Thread>> threads;
  std::vector<Block> blocks;
  std::function<void(char*)> body;
  Thread* running = nullptr;
  jmp_buf scheduler;
  bool progressed = false, reversed = false, cooperative = false, misused = false;
};
inline Grid grid;

inline Block& block() { return grid.blocks[grid.running->index / block_threads]; }

// swapcontext would make a system call at every switch.
[[gnu::noinline]] inline void pause() {
  if (!_setjmp(grid.running->context)) _longjmp(grid.scheduler, 1);
}

[[gnu::noinline]] inline void resume(Thread& thread) {
  grid.running = &thread;
  if (!_setjmp(grid.scheduler)) _longjmp(thread.context, 1);
}

inline void wait_at(Barrier& barrier, int members) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == members) barrier = {0, round + 1};
  grid.progressed = true;
  do pause();
  while (barrier.round == round);
}

inline void thread_main() {
  for (;;) {
    pause();
    grid.body(block().shared.data());
    grid.running->finished = grid.progressed = true;
  }
}

[[gnu::noinline]] inline void add_thread() {
  grid.running = grid.threads.emplace_back(std::make_unique<Thread>()).get();
  grid.running->index = int(grid.threads.size()) - 1;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {grid.running->stack.get(), 0, Thread::stack_bytes};
  makecontext(&context, thread_main, 0);
  if (!_setjmp(grid.scheduler)) setcontext(&context);
}

inline void run(Index blocks, Index shared_bytes) {
  const std::size_t count = blocks * block_threads;
  while (grid.threads.size() < count) add_thread();
  for (auto& thread : grid.threads) thread->finished = false;
  // Twice as long, to see writes past the end.
  grid.blocks.assign(blocks, {{}, {}, {}, std::vector<char>(2 * shared_bytes, char(0xff))});
  grid.reversed = !grid.reversed;
  grid.misused = false;
  for (bool unfinished = true; unfinished;) {
    unfinished = grid.progressed = false;
    for (std::size_t t = 0; t < count; ++t) {
      Thread& thread = *grid.threads[grid.reversed ? count - 1 - t : t];
      if (!thread.finished) resume(thread);
      unfinished |= !thread.finished;
    }
    if (unfinished && !grid.progressed) {
      grid.threads.clear();
      throw std::runtime_error("emulator: threads wait at different barriers");
    }
  }
  for (const Block& each : grid.blocks) {
    for (Index b = shared_bytes; b < 2 * shared_bytes; ++b)
      grid.misused |= each.shared[b] != char(0xff);
  }
  if (grid.misused) throw std::runtime_error("emulator: a kernel broke a rule of the device");
}

}  // namespace emulator

inline int thread_index() { return emulator::grid.running->index % block_threads; }
inline int block_index() { return emulator::grid.running->index / block_threads; }
inline int block_count() { return int(emulator::grid.blocks.size()); }
inline void sync_block() { emulator::wait_at(emulator::block().barrier, block_threads); }

template <class T>
T exchange(T value, int distance) {
  emulator::Barrier& warp = emulator::block().warps[thread_index() / warp_size];
  double* mail = emulator::block().mail[warp.round % 2];
  mail[thread_index()] = value;
  emulator::wait_at(warp, warp_size);
  return T(mail[thread_index() ^ distance]);
}

inline void arrive_and_wait(unsigned* counter, unsigned goal) {
  emulator::grid.misused |= !emulator::grid.cooperative;
  ++*counter;
  emulator::grid.progressed = true;
  while (int(*counter - goal) < 0) emulator::pause();
}

struct Limits {
  int multiprocessors;
  Index shared_bytes;
  bool cooperative;
};

// A small device, so that small tests reach every regime.
inline Limits current_limits() { return {4, 32 << 10, true}; }

inline void upload(void* to, const void* from, Index bytes, std::uintptr_t) {
  std::memcpy(to, from, bytes);
}

template <class Body>
int resident_blocks(const Limits& limits, Index shared_bytes) {
  if (shared_bytes > limits.shared_bytes)
    throw std::runtime_error("emulator: too much shared memory");
  return limits.multiprocessors;
}

template <class Body>
void launch(Body body, Index blocks, Index shared_bytes, bool cooperative, std::uintptr_t) {
  if (blocks < 1 || blocks > current_limits().multiprocessors) {
    throw std::runtime_error("emulator: the grid is not resident");
  }
  emulator::grid.body = body;
  emulator::grid.cooperative = cooperative;
  emulator::run(blocks, shared_bytes);
}

}  // namespace saltus::cuda
