#pragma once

#include <span>
#include <vector>

#include "base/failure.h"

namespace farlane {

// Bytes that lie packed on one side, and in equal runs on the other, as the columns of a tensor do.
class StridedRange {
 public:
  // For each range, `numbers` has its packed offset, its other offset, its length and its number of levels, and then a
  // count and a stride for each level, innermost first.
  static std::vector<StridedRange> parseAll(std::span<const double> numbers, uint64_t packedBytes,
                                            uint64_t otherBytes) {
    std::vector<StridedRange> ranges;
    const auto next = [&numbers] {
      require(!numbers.empty() && numbers[0] >= 0 && numbers[0] <= 0x1p53, "a strided range");
      const auto number = static_cast<uint64_t>(numbers[0]);
      numbers = numbers.subspan(1);
      return number;
    };
    while (!numbers.empty()) {
      StridedRange& range = ranges.emplace_back();
      range.packedOffset_ = next();
      uint64_t lastRun = range.offset_ = next();
      range.runBytes_ = next();
      require(fits(range.packedOffset_, range.runBytes_, packedBytes) && lastRun <= otherBytes, "a strided range");
      const uint64_t levelCount = next();
      require(levelCount <= kMaxLevels, "a strided range");
      for (uint64_t level = 0; level < levelCount; level++) {
        const uint64_t count = next(), stride = next();
        require(count > 0 && stride > 0 && count - 1 <= (otherBytes - lastRun) / stride, "a strided range");
        lastRun += (count - 1) * stride;
        range.runBytes_ /= count;
        range.levels_.push_back({count, stride});
      }
      require(range.runBytes_ > 0 && fits(lastRun, range.runBytes_, otherBytes), "a strided range");
    }
    return ranges;
  }

  // `visit` gets the packed offset, the other offset and the length of each run.
  template <typename Visit>
  void forEachRun(Visit visit) const {
    uint64_t packedOffset = packedOffset_;
    walk(levels_.size(), offset_, packedOffset, visit);
  }

 private:
  static constexpr uint64_t kMaxLevels = 64;

  struct Level {
    uint64_t count, stride;
  };

  template <typename Visit>
  void walk(size_t depth, uint64_t offset, uint64_t& packedOffset, Visit& visit) const {
    if (depth == 0) {
      visit(packedOffset, offset, runBytes_);
      packedOffset += runBytes_;
      return;
    }
    const auto [count, stride] = levels_[depth - 1];
    for (uint64_t index = 0; index < count; index++) walk(depth - 1, offset + index * stride, packedOffset, visit);
  }

  uint64_t packedOffset_ = 0, offset_ = 0, runBytes_ = 0;
  std::vector<Level> levels_;
};

}  // namespace farlane
