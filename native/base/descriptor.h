#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "base/failure.h"

namespace farlane {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  void reset() {
    if (number_ >= 0) ::close(std::exchange(number_, -1));
  }

 private:
  int number_;
};

inline Descriptor copyOf(int number) {
  return Descriptor(checked(fcntl(number, F_DUPFD_CLOEXEC, 0), "fcntl(F_DUPFD)"));
}

}  // namespace farlane
