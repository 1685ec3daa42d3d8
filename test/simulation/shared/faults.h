// Rules that make a verb or a work request fail.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace simulation {

inline constexpr auto kSiteNames = std::to_array<std::string_view>({
    "get_device_list",
    "open_device",
    "close_device",
    "query_device",
    "query_port",
    "query_gid",
    "alloc_pd",
    "dealloc_pd",
    "reg_mr",
    "reg_dmabuf_mr",
    "dereg_mr",
    "create_comp_channel",
    "destroy_comp_channel",
    "create_cq",
    "destroy_cq",
    "create_qp",
    "modify_qp",
    "query_qp",
    "destroy_qp",
    "query_gid_table",
    "query_pkey",
    "fork_init",
    "get_cq_event",
    "get_async_event",
    "post_send",
    "post_recv",
    "poll_cq",
    "req_notify_cq",
    "read",
    "write",
});

/** One bit for each place where a fault can strike; 0 for an unknown name. */
constexpr uint32_t siteBit(std::string_view name) {
  for (size_t index = 0; index < kSiteNames.size(); index++) {
    if (kSiteNames[index] == name) return 1u << index;
  }
  return 0;
}

/** The sites before `fork_init` are counted and can be slow. Those after it are called for each request or event. */
constexpr size_t kControlSiteCount = std::countr_zero(siteBit("fork_init"));

/** A site named in the code, where a misspelling does not compile. */
struct Site {
  consteval Site(const char* name) : bit(siteBit(name)) {
    if (bit == 0) throw "unknown site";
  }
  uint32_t bit;
};

enum class Landing { kNone, kPart, kWhole, kLate };

struct Fault {
  /** An errno value for a verb, a completion status for a work request. */
  int code;
  uint32_t position;
  Landing landing;
  uint64_t lateByNs;
};

struct Trigger {
  uint64_t nth, times, seed;
  double share;
  uint32_t device;
  pid_t pid;
};

class FaultTable {
 public:
  bool isArmed(Site site) const { return (armedSites_ & site.bit) != 0; }

  /** Counts one occurrence, and gives the fault if it strikes. */
  std::optional<Fault> draw(Site site, uint32_t device, pid_t pid, uint32_t chainLength = 1);

  // Only the command program calls these, one command at a time.
  bool add(uint32_t sites, const Trigger& trigger, const Fault& fault);
  void clear();

  std::atomic<uint64_t> injected;

 private:
  struct Rule {
    /** 0 while the slot is free. Written last. */
    std::atomic<uint32_t> sites;
    std::atomic<uint64_t> seen, struck;
    Trigger trigger;
    Fault fault;
  };

  std::atomic<uint32_t> armedSites_;
  std::array<Rule, 64> rules_;
};

}  // namespace simulation
