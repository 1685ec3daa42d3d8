#include "runtime/channel.h"

#include "base/clock.h"
#include "runtime/lane.h"

namespace farlane {
namespace {

constexpr uint64_t kSpreadBytes = PathBalancer::kSpreadBytes;
// Jobs of one size go in order, except that a long one lets the others by after this much.
constexpr uint64_t kTurnBytes = 16 << 20;

uint64_t unsentBytes(const Job& job) { return job.plan.bytes() - job.progress.next.bytesBefore; }

}  // namespace

bool Channel::start(const std::shared_ptr<Job>& job, std::shared_ptr<Target> target, bool callerMayPump) {
  require(!job->progress.running, "a job that is running");
  target->requireAccess(job->plan.isWrite, 0, job->plan.remoteEnd());
  std::unique_lock lock(mutex_);
  // The lanes of a channel are of one transport, and only RDMA's have a path.
  if (!lanes_.empty() && !lanes_.front()->pathEnds_) job->plan.memory->requireHost();
  if (!job->target || job->target->exposureId != target->exposureId) {
    job->progress.next = {};
    job->progress.touchedTarget = false;
  }
  job->target = std::move(target);
  job->progress.bytesMoved = job->progress.next.bytesBefore;
  job->progress.bytesThisTurn = 0;
  job->progress.queuedAtNs = nowNs();
  job->progress.outcome = isCarried(*job) ? Outcome::kDone : Outcome::kPathFailed;
  bool hasWork = job->progress.outcome == Outcome::kDone && unsentBytes(*job) > 0;
  if (hasWork) queue_.push(job);
  job->progress.running = true;
  runningJobs_++;
  if (!hasWork) {
    settleLocked(*job);
    return false;
  }
  queuedBytes_ += unsentBytes(*job);

  std::shared_ptr<Lane> lane = bestLane(*job);
  if (callerMayPump && runningJobs_ == 1 && queuedBytes_ <= callerBytes_) {
    lock.unlock();
    runtime_->borrow(lane);
    return true;
  }
  lane->schedule();
  if (queuedBytes_ > kSpreadBytes) {
    for (auto& other : lanes_) other->schedule();
  }
  return false;
}

bool Channel::isCarried(const Job& job) const {
  return std::ranges::any_of(lanes_, [&](auto& lane) { return !lane->load_ || lane->load_->carries(job); });
}

uint64_t Channel::allowance(const Lane& lane, const Job& job) const {
  return lane.load_ ? balancer_.allowance(*lane.load_, lane.bytesInFlight, job, queuedBytes_) : UINT64_MAX;
}

const std::shared_ptr<Job>* Channel::chooseFor(const Lane& lane) const {
  const Job* last = nullptr;
  JobQueue::Fit fit{};
  return queue_.choose([&](const Job& job) {
    // Most jobs are between the same two memories as the one before.
    if (last && last->plan.memory == job.plan.memory && last->target == job.target) return fit;
    last = &job;
    if (allowance(lane, job) == 0) return fit = JobQueue::Fit::kNone;
    bool isFar = balancer_.hasChoice() && balancer_.isFar(*lane.load_, job);
    return fit = isFar ? JobQueue::Fit::kPoor : JobQueue::Fit::kGood;
  });
}

const std::shared_ptr<Lane>& Channel::bestLane(const Job& job) const {
  double leastRate = balancer_.hasChoice() ? balancer_.leastGoodRate(job) : 0;
  return *std::ranges::min_element(lanes_, {}, [&](auto& lane) {
    const PathLoad* path = lane->load_.get();
    if (!path) return std::tuple(false, uint64_t{0}, lane->bytesInFlight.load(), false);
    bool isUnfit = !path->carries(job) || path->rate < leastRate;
    return std::tuple(isUnfit, path->bytesInFlight, lane->bytesInFlight.load(), !path->isNear(job));
  });
}

// A lane that was refused sleeps, and what it may take changes with the backlog and with the rates.
void Channel::wakeIdleLanes(const Lane& caller) {
  if (queue_.empty()) return;
  const Job& job = *queue_.front();
  for (auto& lane : lanes_) {
    if (lane.get() != &caller && lane->bytesInFlight == 0 && allowance(*lane, job) > 0) lane->schedule();
  }
}

void Channel::cancel(Job& job) {
  std::lock_guard lock(mutex_);
  if (!job.progress.running) return;
  stopLocked(job, Outcome::kCancelled);
  if (job.progress.slicesOut == 0) settleLocked(job);
}

void Channel::stopAimedAt(const Target& target) {
  std::lock_guard lock(mutex_);
  for (auto& job : queue_.findAll([&](const Job& queued) { return queued.target.get() == &target; })) {
    stopLocked(*job, Outcome::kRegionGone);
    if (job->progress.slicesOut == 0) settleLocked(*job);
  }
}

void Channel::abandon(const Job& job) {
  std::unique_lock lock(mutex_);
  auto lanes = lanes_;
  lock.unlock();
  for (auto& lane : lanes) lane->abandon(job);
}

void Channel::join(std::shared_ptr<Lane> lane) {
  std::lock_guard lock(mutex_);
  if (lane->pathEnds_) lane->load_ = balancer_.join(*lane->pathEnds_);
  lanes_.push_back(std::move(lane));
}

void Channel::leave(const Lane& lane) {
  std::lock_guard lock(mutex_);
  std::erase_if(lanes_, [&](auto& other) { return other.get() == &lane; });
  if (lane.load_) balancer_.leave(*lane.load_);
  // The lane that leaves may be the only one that was told of the queue.
  for (auto& other : lanes_) other->schedule();
  for (auto& job : queue_.findAll([&](const Job& queued) { return !isCarried(queued); })) {
    stopLocked(*job, Outcome::kPathFailed);
    if (job->progress.slicesOut == 0) settleLocked(*job);
  }
}

bool Channel::hasSeveralPaths() {
  std::lock_guard lock(mutex_);
  return balancer_.hasChoice();
}

bool Channel::hasBacklog() {
  std::lock_guard lock(mutex_);
  return !queue_.empty();
}

std::optional<Slice> Channel::take(Lane& lane, SliceLimits limits) {
  std::lock_guard lock(mutex_);
  if (queue_.empty()) return std::nullopt;
  const std::shared_ptr<Job>* chosen = chooseFor(lane);
  if (!chosen) {
    // A busy lane comes back, but the last one to go idle must leave the queue with another.
    lane.isFull_ = lane.bytesInFlight > 0;
    if (!lane.isFull_) wakeIdleLanes(lane);
    return std::nullopt;
  }
  if ((*chosen)->target->isDevice && !limits.allowsDeviceTarget) return std::nullopt;
  std::shared_ptr<Job> job = *chosen;
  // A device can get its keys at any moment, and so the allowance could be 0 by now.
  limits.bytes = std::clamp<uint64_t>(allowance(lane, *job), 1, limits.bytes);
  Slice slice{lane.cut(*job, limits), job};
  if (lane.load_) balancer_.noteTaken(*lane.load_, slice, queuedBytes_);
  job->progress.slicesOut++;
  job->progress.bytesThisTurn += slice.bytes;
  queuedBytes_ -= slice.bytes;
  queue_.charge(*job, slice.bytes);
  if (job->progress.queuedAtNs != 0) lane.queuedNs += nowNs() - std::exchange(job->progress.queuedAtNs, 0);
  if (unsentBytes(*job) == 0) {
    queue_.remove(*job);
  } else if (job->progress.bytesThisTurn >= kTurnBytes) {
    job->progress.bytesThisTurn = 0;
    queue_.remove(*job);
    queue_.push(job);
  }
  if (balancer_.hasChoice() && queuedBytes_ > kSpreadBytes) wakeIdleLanes(lane);
  return slice;
}

void Channel::finish(const Lane& lane, const Slice& slice, Outcome outcome, bool touchedTarget) {
  std::lock_guard lock(mutex_);
  if (lane.load_) balancer_.noteFinished(*lane.load_, slice.bytes);
  Job& job = *slice.job;
  if (touchedTarget) job.progress.touchedTarget = true;
  if (outcome == Outcome::kDone) job.progress.bytesMoved += slice.bytes;
  if (outcome != Outcome::kDone) {
    stopLocked(job, outcome);
    if (slice.start.bytesBefore < job.progress.next.bytesBefore) job.progress.next = slice.start;
  }
  if (--job.progress.slicesOut == 0 && (job.progress.outcome != Outcome::kDone || unsentBytes(job) == 0))
    settleLocked(job);
}

void Channel::stopLocked(Job& job, Outcome outcome) {
  if (job.progress.outcome == Outcome::kDone && unsentBytes(job) > 0) {
    queuedBytes_ -= unsentBytes(job);
    queue_.remove(job);
  }
  job.progress.outcome = std::max(job.progress.outcome, outcome);
}

void Channel::settleLocked(Job& job) {
  runningJobs_--;
  auto outcome = static_cast<uint8_t>(job.progress.outcome);
  job.progress.running = false;
  runtime_->events.push(job.handle, outcome);
}

}  // namespace farlane
