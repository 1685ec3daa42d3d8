#include "binding/exports.h"
#include "runtime/channel.h"

namespace farlane {
namespace {

uint64_t pageOffset(uint64_t offset, uint32_t page, uint64_t stride) {
  uint64_t result;
  require(!__builtin_mul_overflow(page, stride, &result) && !__builtin_add_overflow(result, offset, &result), "a page");
  return result;
}

uint64_t wholeNumber(double number) {
  require(number >= 0 && number <= 0x1p53, "a range");
  return number;
}

// The flags are `PlanFlag` in src/core/addon.ts.
Plan beginPlan(Held<Memory> memory, uint32_t flags, size_t expectedRanges) {
  return Plan(std::move(memory), flags & 1, expectedRanges, flags & 2);
}

Held<Target> createTarget(Object fields) {
  auto target = std::make_shared<Target>();
  target->exposureId = fields.get<uint64_t>("exposureId");
  target->byteLength = fields.get<uint64_t>("byteLength");
  target->writable = fields.get<bool>("writable");
  target->isDevice = fields.has("isDevice") && fields.get<bool>("isDevice");
  if (fields.has("mapping")) {
    target->mapping = fields.get<Held<Memory>>("mapping");
    target->boardSlot = fields.get<uint32_t>("boardSlot");
    require(target->byteLength <= target->mapping->byteLength() && (target->mapping->writable() || !target->writable),
            "a mapping");
  }
  if (fields.has("address")) target->address = fields.get<uint64_t>("address");
  if (fields.has("remoteKeys")) {
    auto keys = fields.get<std::span<uint32_t>>("remoteKeys");
    for (uint32_t slot = 0; slot < keys.size(); slot++) {
      target->remoteKeys.add(slot, Keys({keys[slot]}, Keys::kWholeBytes, 0, target->byteLength));
    }
  }
  return target;
}

}  // namespace

void exportJobs(Exports& exports) {
  exports.add("createTarget", [](Scope, Object fields) { return createTarget(fields); });

  exports.add("addRemoteKeys", [](Scope, Target* target, uint32_t slot, std::span<uint32_t> keys, uint64_t pieceBytes,
                                  uint64_t firstOffset) {
    target->remoteKeys.add(slot, Keys({keys.begin(), keys.end()}, pieceBytes, firstOffset, target->byteLength));
  });

  exports.add("planRange", [](Scope, Held<Memory> memory, uint32_t flags, uint64_t localOffset, uint64_t remoteOffset,
                              uint64_t length) {
    Plan plan = beginPlan(std::move(memory), flags, 1);
    plan.add(localOffset, remoteOffset, length);
    return std::make_shared<Job>(std::move(plan));
  });

  exports.add(
      "planRanges", [](Scope, Held<Memory> memory, uint32_t flags, uint64_t localBase, std::span<double> triples) {
        Plan plan = beginPlan(std::move(memory), flags, triples.size() / 3);
        for (size_t at = 0; at + 3 <= triples.size(); at += 3) {
          plan.add(localBase + wholeNumber(triples[at]), wholeNumber(triples[at + 1]), wholeNumber(triples[at + 2]));
        }
        return std::make_shared<Job>(std::move(plan));
      });

  exports.add("planPages", [](Scope, Held<Memory> memory, uint32_t flags, uint64_t pageSize, uint64_t localOffset,
                              uint64_t localStride, std::span<uint32_t> localPages, uint64_t remoteOffset,
                              uint64_t remoteStride, std::span<uint32_t> remotePages) {
    require(localPages.size() == remotePages.size(), "lists of pages");
    Plan plan = beginPlan(std::move(memory), flags, localPages.size());
    for (size_t index = 0; index < localPages.size(); index++) {
      plan.add(pageOffset(localOffset, localPages[index], localStride),
               pageOffset(remoteOffset, remotePages[index], remoteStride), pageSize);
    }
    return std::make_shared<Job>(std::move(plan));
  });

  exports.add("startJob", [](Scope, Channel* channel, Held<Job> job, Held<Target> target, bool callerMayPump) {
    const Plan& plan = job->plan;
    plan.memory->noteUse();
    // Page faults are kept off the event loop.
    if (!plan.isWrite && plan.writesFreshPages(*plan.memory)) callerMayPump = false;
    return channel->start(job, std::move(target), callerMayPump);
  });

  exports.add("cancelJob", [](Scope, Held<Channel> channel, Held<Job> job) { channel->cancel(*job); });

  exports.add("stopJobsAimedAt", [](Scope, Channel* channel, Held<Target> target) { channel->stopAimedAt(*target); });

  exports.add("abandonJob", [](Scope, Held<Channel> channel, Held<Job> job) { channel->abandon(*job); });

  exports.add("jobTouchedTarget", [](Scope, Held<Job> job) { return job->progress.touchedTarget.load(); });

  exports.add("jobBytesMoved", [](Scope, Held<Job> job) { return job->progress.bytesMoved.load(); });
}

}  // namespace farlane
