// What the parts of the simulated libcuda share. Its types are declared here, so that it builds with no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

namespace cuda {

enum Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
};

using Address = uint64_t;

constexpr int kDeviceCount = 2;
constexpr size_t kMaxPitch = 0x7fffffff;

/** Guards all state. No thread holds it while it waits or copies. */
std::mutex& stateMutex();

/** A number that a test can set. Needs the lock. */
int64_t& setting(const std::string& name);

/** The device of this thread's current context, or -1. */
int currentDevice();

/** The stream that is being captured into a graph, if any. Needs the lock. */
struct Capture {
  const void* stream = nullptr;
  bool isInvalidated = false;
};
Capture& capture();

/** `kNoCapture` is a context too. During a capture such a call spoils it, unless its thread's mode is relaxed. */
enum class Needs { kNothing, kInit, kContext, kNoCapture };

/** Counts a call, and gives the error that it must end with, if any. Needs the lock. */
Result admit(const char* name, Needs needs);

}  // namespace cuda

#define CUDA_CALL extern "C" __attribute__((visibility("default"))) cuda::Result

/** Begins each call, and holds `lock` for the rest of it. */
#define ENTER(needs)                         \
  std::unique_lock lock(cuda::stateMutex()); \
  if (const cuda::Result refusal = cuda::admit(__func__, cuda::Needs::needs)) return refusal
