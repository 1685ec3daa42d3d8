// Devices and their primary contexts, and the settings, faults and counters for tests.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <map>
#include <vector>

#include "cuda/driver.h"

namespace cuda {
namespace {

struct Fault {
  int64_t callsToSpare;
  Result result;
};

struct State {
  pid_t initializedIn = 0;
  // A context's handle is the address of its count.
  std::array<int, kDeviceCount> retainCounts{};
  std::map<std::string, int64_t> callCounts;
  std::map<std::string, Fault> faults;
  Capture capture;
  std::map<std::string, int64_t> settings{
      {"version", 13000},      {"bytesPerSecond", 0}, {"delayMicroseconds", 200}, {"dmabuf", 1},
      {"bar1Bytes", 1L << 40}, {"needsFlush", 0},     {"dropsRemoteWrites", 0},   {"usesHostPointers", 1},
  };
};

// The streams' threads outlive the destructors of statics.
State& state = *new State;
thread_local std::vector<int> contextStack;
constexpr int kRelaxed = 2;
thread_local int captureMode = 0;

bool isDevice(int device) { return device >= 0 && device < kDeviceCount; }

}  // namespace

std::mutex& stateMutex() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

int64_t& setting(const std::string& name) { return state.settings.at(name); }

int currentDevice() { return contextStack.empty() ? -1 : contextStack.back(); }

Capture& capture() { return state.capture; }

Result admit(const char* name, Needs needs) {
  state.callCounts[name]++;
  state.callCounts["all"]++;
  // CUDA does not survive a fork.
  if (needs != Needs::kNothing && state.initializedIn != getpid()) return kNotInitialized;
  if (needs >= Needs::kContext && contextStack.empty()) return kInvalidContext;
  if (needs == Needs::kNoCapture && state.capture.stream && captureMode != kRelaxed) {
    state.capture.isInvalidated = true;
    return kCaptureUnsupported;
  }
  const auto fault = state.faults.find(name);
  if (fault == state.faults.end() || fault->second.callsToSpare-- > 0) return kSuccess;
  return state.faults.extract(fault).mapped().result;
}

CUDA_CALL simulatedSwap(const char* name, int64_t* value) {
  std::lock_guard lock(stateMutex());
  if (!state.settings.contains(name)) return kInvalidValue;
  std::swap(setting(name), *value);
  return kSuccess;
}

CUDA_CALL simulatedCount(const char* name, int64_t* count) {
  std::lock_guard lock(stateMutex());
  *count = state.callCounts[name];
  return kSuccess;
}

/** Fails one call of that name, after some that succeed. */
CUDA_CALL simulatedFail(const char* name, int64_t callsToSpare, Result result) {
  std::lock_guard lock(stateMutex());
  state.faults[name] = {callsToSpare, result};
  return kSuccess;
}

CUDA_CALL cuInit(unsigned flags) {
  ENTER(kNothing);
  if (flags != 0) return kInvalidValue;
  if (state.initializedIn == 0) state.initializedIn = getpid();
  return state.initializedIn == getpid() ? kSuccess : kNotInitialized;
}

CUDA_CALL cuDriverGetVersion(int* version) {
  ENTER(kNothing);
  *version = static_cast<int>(setting("version"));
  return kSuccess;
}

CUDA_CALL cuGetErrorName(Result result, const char** name) {
  static const std::map<Result, const char*> names{
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kNotReady, "CUDA_ERROR_NOT_READY"},
      {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {kAlreadyRegistered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
      {kNotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED"},
      {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
  };
  *name = names.contains(result) ? names.at(result) : nullptr;
  return *name ? kSuccess : kInvalidValue;
}

CUDA_CALL cuDeviceGetCount(int* count) {
  ENTER(kInit);
  *count = kDeviceCount;
  return kSuccess;
}

CUDA_CALL cuDeviceGet(int* device, int ordinal) {
  ENTER(kInit);
  *device = ordinal;
  return isDevice(ordinal) ? kSuccess : kInvalidDevice;
}

CUDA_CALL cuDeviceGetAttribute(int* value, int attribute, int device) {
  ENTER(kInit);
  if (!isDevice(device)) return kInvalidDevice;
  enum { kPitch = 11, kHostPointers = 91, kGpuDirect = 116, kFlushOptions = 117, kWritesOrdering = 118, kDmabuf = 124 };
  const std::map<int, int64_t> values{
      {kPitch, kMaxPitch},          {kGpuDirect, 1},
      {kFlushOptions, 1},           {kWritesOrdering, setting("needsFlush") ? 0 : 100},
      {kDmabuf, setting("dmabuf")}, {kHostPointers, setting("usesHostPointers")},
  };
  if (!values.contains(attribute)) return kInvalidValue;
  *value = static_cast<int>(values.at(attribute));
  return kSuccess;
}

CUDA_CALL cuDeviceGetPCIBusId(char* text, int length, int device) {
  ENTER(kInit);
  if (!isDevice(device)) return kInvalidDevice;
  std::snprintf(text, length, "0000:%02X:00.0", 0x1a + device);
  return kSuccess;
}

CUDA_CALL cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* isActive) {
  ENTER(kInit);
  if (!isDevice(device)) return kInvalidDevice;
  *flags = 0;
  *isActive = state.retainCounts[device] > 0;
  return kSuccess;
}

CUDA_CALL cuDevicePrimaryCtxRetain(int** context, int device) {
  ENTER(kInit);
  if (!isDevice(device)) return kInvalidDevice;
  *context = &++state.retainCounts[device];
  return kSuccess;
}

CUDA_CALL cuCtxPushCurrent_v2(int* context) {
  ENTER(kInit);
  for (int device = 0; device < kDeviceCount; device++) {
    if (context != &state.retainCounts[device]) continue;
    contextStack.push_back(device);
    return kSuccess;
  }
  return kInvalidContext;
}

CUDA_CALL cuCtxGetCurrent(int** context) {
  ENTER(kInit);
  *context = contextStack.empty() ? nullptr : &state.retainCounts[currentDevice()];
  return kSuccess;
}

CUDA_CALL cuThreadExchangeStreamCaptureMode(int* mode) {
  ENTER(kInit);
  std::swap(*mode, captureMode);
  return kSuccess;
}

CUDA_CALL cuCtxPopCurrent_v2(int** context) {
  ENTER(kContext);
  if (context) *context = &state.retainCounts[currentDevice()];
  contextStack.pop_back();
  return kSuccess;
}

}  // namespace cuda
