#include <sys/resource.h>

#include "binding/exports.h"
#include "memory/memory.h"

namespace farlane {

void exportMemory(Exports& exports) {
  // Reading /proc would fail at the very moment when descriptors have run out.
  exports.add("resourceLimits", [](Scope scope) -> napi_value {
    auto softLimit = [](auto resource) {
      rlimit limit;
      checked(getrlimit(resource, &limit), "getrlimit");
      return limit.rlim_cur == RLIM_INFINITY ? std::string("unlimited") : std::to_string(limit.rlim_cur);
    };
    return Object(scope)
        .set("openFiles", softLimit(RLIMIT_NOFILE))
        .set("lockedBytes", softLimit(RLIMIT_MEMLOCK))
        .set("addressSpaceBytes", softLimit(RLIMIT_AS))
        .set("threads", softLimit(RLIMIT_NPROC))
        .set("fileBytes", softLimit(RLIMIT_FSIZE));
  });

  exports.add("mappingLimit", [](Scope) { return Memory::mappingLimit(); });

  exports.add("allocateMemory",
              [](Scope, uint64_t byteLength, bool hugetlb) { return Memory::allocate(byteLength, hugetlb); });

  exports.add("noteMemoryUse", [](Scope, Memory* memory) { memory->noteUse(); });

  exports.add("borrowMemory",
              [](Scope, std::span<uint8_t> bytes) { return Memory::borrow(bytes.data(), bytes.size()); });

  exports.add("mapFilePart", [](Scope, int file, uint64_t offset, uint64_t byteLength) {
    return Memory::mapPart(copyOf(file), offset, byteLength, true, true);
  });

  exports.add("adoptDmabuf", [](Scope, int file, uint64_t offset, uint64_t byteLength, int numaNode) {
    return Memory::adoptDmabuf(copyOf(file), offset, byteLength, numaNode);
  });

  exports.add("sliceMemory", [](Scope, Held<Memory> whole, uint64_t offset, uint64_t byteLength) {
    return Memory::slice(std::move(whole), offset, byteLength);
  });

  exports.add("memoryIsIntact", [](Scope, Memory* memory) { return memory->isIntact(); });

  exports.add("shareMemory", [](Scope, Memory* memory) { return memory->shareFile(); });

  exports.add("sealMemory", [](Scope, Held<Memory> memory, bool peersMayWrite) { memory->seal(peersMayWrite); });

  exports.add("discardMemory", [](Scope, Held<Memory> memory) {
    return Background(poolForMemory(memory->byteLength()), [memory] {
      memory->discard();
      return nullptr;
    });
  });

  exports.add("viewMemory", [](Scope scope, Held<Memory> memory, uint64_t offset, uint64_t length) {
    require(fits(offset, length, memory->byteLength()) && memory->writable(), "a view");
    uint8_t* start = memory->data() + offset;
    // The buffer holds the mapping for as long as it, or whatever it is transferred to, lives.
    auto* holder = new Held<Memory>(memory);
    auto drop = [](napi_env, void*, void* held) { delete static_cast<Held<Memory>*>(held); };
    napi_value buffer;
    ok(napi_create_external_arraybuffer(scope.env, start, length, drop, holder, &buffer));
    return buffer;
  });
}

}  // namespace farlane
