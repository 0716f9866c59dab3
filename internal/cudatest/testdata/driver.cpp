// A stand-in for libcuda.so.1. These variables are read at each call:
//
//   EMULATED_CARDS        how many cards there are (1)
//   EMULATED_CAPABILITY   their compute capability, times ten (80)
//   EMULATED_PROCESSORS   how many multiprocessors each has (2)
//   EMULATED_DRIVER       the version of CUDA that the driver reports (13000)

#include <fcntl.h>
#include <unistd.h>

#include <list>
#include <mutex>

#include "streams.h"

using namespace emulator;

namespace {

enum Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  NotReady = 600,
  IllegalAddress = 700,
  AlreadyRegistered = 712,
  NotRegistered = 713,
  CooperativeLaunchTooLarge = 720,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureIsolation = 905,
};

const std::map<int, const char*> status_names = {
    {InvalidValue, "CUDA_ERROR_INVALID_VALUE"},
    {OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
    {InvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
    {InvalidImage, "CUDA_ERROR_INVALID_IMAGE"},
    {InvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
    {InvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
    {IllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
    {NotFound, "CUDA_ERROR_NOT_FOUND"},
    {NotReady, "CUDA_ERROR_NOT_READY"},
    {IllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
    {AlreadyRegistered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
    {NotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED"},
    {CooperativeLaunchTooLarge, "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE"},
    {NotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
    {CaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
    {CaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
    {CaptureIsolation, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION"},
};

constexpr int MaxCards = 8;
constexpr size_t CardBytes = size_t(16) << 30, PageBytes = 4096;

// Card is also its own primary context.
struct Card {
  int retained;
  // fault lasts until the context is released, as on a real card.
  std::string fault;
  Stream default_stream;
} cards[MaxCards];

struct Function {
  Kernel kernel;
  int card;
  size_t shared_limit = 48 << 10;
};

struct Module {
  std::map<std::string, Function> functions;
};

// Counts has the layout of its namesake in cudatest.go.
struct Counts {
  int64_t waits, allocations, launches, copies, live;
} counts;

std::recursive_mutex driver_lock;
thread_local std::vector<Card*> contexts;
// Streams and graphs are never freed, since work and events may refer to them.
std::list<Stream> streams;
std::string last_fault;

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
int capability() { return setting("EMULATED_CAPABILITY", 80); }
int multiprocessors() { return setting("EMULATED_PROCESSORS", 2); }
int blocks_per_multiprocessor(int threads) { return 1024 / threads; }
int current_card() { return contexts.back() - cards; }

// most_shared_bytes is what a block may ask for.
int most_shared_bytes() {
  const int major = capability() / 10;
  if (major == 9 || major == 10) return 227 << 10;
  return capability() == 80 ? 163 << 10 : 99 << 10;
}

int context_status() { return contexts.empty() ? InvalidContext : contexts.back()->fault.empty() ? Success : IllegalAddress; }

// The handles 0, 1 and 2 name the default stream. Unlike CUDA's, it waits for no other.
Stream& stream_of(Stream* handle) {
  if (uintptr_t(handle) > 2) return *handle;
  contexts.back()->default_stream.card = current_card();
  return contexts.back()->default_stream;
}

// spoil_captures is for the calls that are forbidden while any stream is being captured. It reports whether one was.
bool spoil_captures() {
  bool found = false;
  for (Stream& stream : streams) {
    if (stream.capture) found = stream.capture->spoiled = true;
  }
  return found;
}

int wait_for_card() {
  if (spoil_captures()) return CaptureUnsupported;
  counts.waits++;
  for (Stream& stream : streams) {
    if (stream.card == current_card()) stream.own.drain();
  }
  stream_of(nullptr).own.drain();
  return context_status();
}

int wait_for_stream(Stream& stream, size_t position) {
  if (stream.capture && spoil_captures()) return CaptureUnsupported;
  counts.waits++;
  stream.own.run_until(position);
  return context_status();
}

size_t whole_pages(size_t bytes) { return (bytes + PageBytes - 1) / PageBytes * PageBytes; }

int allocate(char** start, size_t bytes, Origin origin, int card) {
  constexpr size_t MostPoisoned = 64 << 20;
  if (spoil_captures()) return CaptureUnsupported;
  if (bytes == 0) return InvalidValue;
  if (bytes > CardBytes) return OutOfMemory;
  // The page more is a gap, so that running off one allocation never leads into the next.
  void* memory = map_memory(whole_pages(bytes) + PageBytes);
  if (memory == MAP_FAILED) return OutOfMemory;
  *start = static_cast<char*>(memory);
  poison(memory, std::min(bytes, MostPoisoned));
  regions[memory] = {*start, bytes, origin, card};
  counts.allocations++;
  counts.live++;
  return Success;
}

void release(Region region) {
  if (region.origin != Origin::HostRegistered) munmap(region.start, whole_pages(region.bytes) + PageBytes);
  regions.erase(region.start);
  counts.live--;
}

int forget(void* start, Origin origin) {
  const Region* region = region_of(start);
  const bool known = region && region->start == start && region->origin == origin;
  if (!known) return origin == Origin::HostRegistered ? NotRegistered : InvalidValue;
  const int status = wait_for_card();
  if (status != CaptureUnsupported) release(*region);
  return status;
}

int enqueue_copy(void* to, const void* from, size_t bytes, Stream* stream) {
  counts.copies++;
  stream_of(stream).queue().add([=] { memmove(to, from, bytes); });
  return Success;
}

template <class Element>
int enqueue_fill(Element* to, Element value, size_t count, Stream* stream) {
  if (!region_of(to, count * sizeof value) || uintptr_t(to) % sizeof value != 0) return InvalidValue;
  stream_of(stream).queue().add([=] { std::fill_n(to, count, value); });
  return Success;
}

// The two launch structs are those of cuda.h.
struct LaunchAttribute {
  uint32_t id, padding, value[16];
};

struct LaunchConfig {
  uint3 grid, block;
  uint32_t shared_bytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  uint32_t attribute_count;
};

size_t resident_blocks(const LaunchConfig& config) { return multiprocessors() * blocks_per_multiprocessor(count_of(config.block)); }

int check_launch(const LaunchConfig& config, const Function& function) {
  constexpr uint32_t Cooperative = 2;
  if (function.card != current_card() || stream_of(config.stream).card != current_card()) return InvalidHandle;
  if (count_of(config.grid) == 0 || config.grid.y > 65535 || config.grid.z > 65535) return InvalidValue;
  if (count_of(config.block) == 0 || count_of(config.block) > MaxThreads) return InvalidValue;
  if (config.shared_bytes > function.shared_limit) return InvalidValue;
  for (uint32_t i = 0; i < config.attribute_count; i++) {
    if (config.attributes[i].id != Cooperative) return NotSupported;
    if (count_of(config.grid) > resident_blocks(config)) return CooperativeLaunchTooLarge;
  }
  return Success;
}

// IpcHandle names a file in the exporting process, which holds the allocation.
struct IpcHandle {
  uint64_t process, file, bytes, unused[5];
};

}  // namespace

bool emulator::add_kernel(Kernel kernel) { return kernels().emplace(kernel.name, kernel).second; }

// CALL defines an entry point, and CALL_IN_CONTEXT one that needs a current context, without a fault.
#define CALL(name, parameters, ...)                                              \
  extern "C" __attribute__((visibility("default"))) int name parameters {        \
    const std::lock_guard<std::recursive_mutex> held(driver_lock);               \
    __VA_ARGS__;                                                                 \
    return Success;                                                              \
  }
#define CALL_IN_CONTEXT(name, parameters, ...) \
  CALL(name, parameters, if (context_status() != Success) return context_status(); __VA_ARGS__)

CALL(cuEmulatorCounts, (Counts* out), *out = counts)

// Errors, cards and contexts.

CALL(cuInit, (unsigned))
CALL(cuDriverGetVersion, (int* version), *version = setting("EMULATED_DRIVER", 13000))
CALL(cuGetErrorName, (int status, const char** name), {
  if (!status_names.count(status)) return InvalidValue;
  *name = status_names.at(status);
})
CALL(cuGetErrorString, (int status, const char** text),
     *text = status == IllegalAddress ? last_fault.c_str() : status == OutOfMemory ? "out of memory" : "refused by the emulator")
CALL(cuDeviceGetCount, (int* count), *count = std::min(MaxCards, setting("EMULATED_CARDS", 1)))
CALL(cuDeviceGet, (int* card, int ordinal), {
  if (ordinal >= setting("EMULATED_CARDS", 1)) return InvalidDevice;
  *card = ordinal;
})
CALL(cuDeviceGetName, (char* name, int bytes, int), snprintf(name, bytes, "Emulated GPU"))
CALL(cuDeviceGetUuid_v2, (uint8_t* uuid, int card), std::iota(uuid, uuid + 16, 0xa0 + card))
CALL(cuDeviceTotalMem_v2, (size_t* bytes, int), *bytes = CardBytes)

CALL(cuDeviceGetAttribute, (int* value, int attribute, int), {
  const std::map<int, int> known = {
      {16, multiprocessors()},
      {75, capability() / 10},
      {76, capability() % 10},
      {97, most_shared_bytes()},
  };
  if (!known.count(attribute)) return InvalidValue;
  *value = known.at(attribute);
})

CALL(cuDevicePrimaryCtxRetain, (Card** context, int card), {
  *context = &cards[card];
  cards[card].retained++;
})
CALL(cuDevicePrimaryCtxRelease_v2, (int card), {
  if (cards[card].retained == 0) return InvalidContext;
  cards[card].retained--;
  if (cards[card].retained == 0) cards[card].fault.clear();
})
CALL(cuCtxPushCurrent_v2, (Card* context), {
  if (!context || context->retained == 0) return InvalidContext;
  contexts.push_back(context);
})
CALL(cuCtxPopCurrent_v2, (Card** context), {
  if (contexts.empty()) return InvalidContext;
  if (context) *context = contexts.back();
  contexts.pop_back();
})
CALL(cuCtxSetCurrent, (Card* context), {
  if (!contexts.empty()) contexts.pop_back();
  if (context) contexts.push_back(context);
})
CALL(cuCtxGetCurrent, (Card** context), *context = contexts.empty() ? nullptr : contexts.back())
CALL_IN_CONTEXT(cuCtxSynchronize, (), return wait_for_card())

// Kernels. Every module holds all the kernels that were compiled into this library, whatever its image.

CALL_IN_CONTEXT(cuModuleLoadDataEx, (Module** module, const void* image, unsigned, void*, void*), {
  if (spoil_captures()) return CaptureUnsupported;
  if (!image) return InvalidImage;
  *module = new Module;
  for (const auto& [name, kernel] : kernels()) (*module)->functions[name] = {kernel, current_card()};
  counts.live++;
})
CALL_IN_CONTEXT(cuModuleUnload, (Module* module), {
  delete module;
  counts.live--;
})
CALL_IN_CONTEXT(cuModuleGetFunction, (Function** function, Module* module, const char* name), {
  if (!module->functions.count(name)) return NotFound;
  *function = &module->functions[name];
})
CALL_IN_CONTEXT(cuFuncSetAttribute, (Function* function, int attribute, int value), {
  constexpr int DynamicSharedBytes = 8;
  if (attribute != DynamicSharedBytes) return Success;
  if (value > most_shared_bytes()) return InvalidValue;
  function->shared_limit = value;
})
CALL_IN_CONTEXT(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, Function*, int threads, size_t), 
                *blocks = blocks_per_multiprocessor(threads))

CALL_IN_CONTEXT(cuLaunchKernelEx, (const LaunchConfig* config, Function* function, char** parameters, void*), {
  if (const int status = check_launch(*config, *function)) return status;
  Launch launch = {function->kernel, current_card(), config->grid, config->block, config->shared_bytes, resident_blocks(*config)};
  size_t bytes = 0;
  for (size_t i = 0; i < launch.kernel.parameters; i++) {
    bytes += launch.parameters.emplace_back(parameters[i], launch.kernel.parameter_bytes[i]).size();
  }
  if (bytes > MaxParameterBytes) return InvalidValue;
  counts.launches++;
  stream_of(config->stream).queue().add([launch] {
    std::string& fault = cards[launch.card].fault;
    if (!fault.empty()) return;
    std::fill(std::begin(recent), std::end(recent), Region{});
    fault = run_kernel(launch);
    if (!fault.empty()) last_fault = fault;
  });
})

// Memory.

CALL_IN_CONTEXT(cuMemAlloc_v2, (char** start, size_t bytes), return allocate(start, bytes, Origin::Device, current_card()))
CALL_IN_CONTEXT(cuMemFree_v2, (void* start), return forget(start, Origin::Device))
CALL_IN_CONTEXT(cuMemHostAlloc, (char** start, size_t bytes, unsigned), return allocate(start, bytes, Origin::HostAllocated, -1))
CALL_IN_CONTEXT(cuMemFreeHost, (void* start), return forget(start, Origin::HostAllocated))
CALL_IN_CONTEXT(cuMemHostUnregister, (void* start), return forget(start, Origin::HostRegistered))

CALL_IN_CONTEXT(cuMemHostRegister_v2, (char* start, size_t bytes, unsigned flags), {
  constexpr unsigned Portable = 1;
  const auto next = regions.lower_bound(start);
  if (region_of(start) || (next != regions.end() && next->second.start < start + bytes)) return AlreadyRegistered;
  regions[start] = {start, bytes, Origin::HostRegistered, flags & Portable ? -1 : current_card()};
  counts.allocations++;
  counts.live++;
})

CALL_IN_CONTEXT(cuMemHostGetDevicePointer_v2, (void** address, void* host, unsigned), {
  if (!region_of(host) || !region_of(host)->on_host()) return InvalidValue;
  *address = host;
})

CALL_IN_CONTEXT(cuMemGetAddressRange_v2, (char** start, size_t* bytes, void* at), {
  if (!region_of(at)) return NotFound;
  *start = region_of(at)->start;
  *bytes = region_of(at)->bytes;
})

// Pageable memory is read before the call returns, and pinned memory when the copy runs.
CALL_IN_CONTEXT(cuMemcpyHtoDAsync_v2, (char* to, const char* from, size_t bytes, Stream* stream), {
  if (!region_of(to, bytes)) return InvalidValue;
  if (region_of(from, bytes)) return enqueue_copy(to, from, bytes, stream);
  if (stream_of(stream).capture && spoil_captures()) return CaptureUnsupported;
  counts.copies++;
  stream_of(stream).queue().add([to, staged = std::string(from, bytes)] { staged.copy(to, staged.size()); });
})

// A copy to pageable memory waits.
CALL_IN_CONTEXT(cuMemcpyDtoHAsync_v2, (char* to, const char* from, size_t bytes, Stream* stream), {
  if (!region_of(from, bytes)) return InvalidValue;
  enqueue_copy(to, from, bytes, stream);
  if (!region_of(to, bytes)) return wait_for_stream(stream_of(stream), stream_of(stream).own.enqueued);
})

CALL_IN_CONTEXT(cuMemcpyDtoDAsync_v2, (char* to, const char* from, size_t bytes, Stream* stream),
                return region_of(to, bytes) && region_of(from, bytes) ? enqueue_copy(to, from, bytes, stream) : InvalidValue)
CALL_IN_CONTEXT(cuMemcpyHtoD_v2, (char* to, const char* from, size_t bytes),
                return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr) ?: wait_for_card())
CALL_IN_CONTEXT(cuMemcpyDtoH_v2, (char* to, const char* from, size_t bytes),
                return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr) ?: wait_for_card())
CALL_IN_CONTEXT(cuMemsetD8Async, (uint8_t* to, uint8_t value, size_t count, Stream* stream),
                return enqueue_fill(to, value, count, stream))
CALL_IN_CONTEXT(cuMemsetD32Async, (uint32_t* to, uint32_t value, size_t count, Stream* stream),
                return enqueue_fill(to, value, count, stream))

// Exporting an allocation moves it into a file, which another process can map.
CALL_IN_CONTEXT(cuIpcGetMemHandle, (IpcHandle* handle, void* at), {
  const Region* region = region_of(at);
  if (!region || region->origin != Origin::Device) return InvalidValue;
  const int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
  if (write(file, region->start, region->bytes) != ssize_t(region->bytes)) return OutOfMemory;
  mmap(region->start, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  *handle = {uint64_t(getpid()), uint64_t(file), region->bytes};
})

CALL_IN_CONTEXT(cuIpcOpenMemHandle_v2, (char** start, IpcHandle handle, unsigned), {
  const int file = open(("/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file)).c_str(), O_RDWR);
  if (file < 0) return InvalidValue;
  const int status = allocate(start, handle.bytes, Origin::Imported, current_card());
  if (status == Success) mmap(*start, handle.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  close(file);
  return status;
})

CALL_IN_CONTEXT(cuIpcCloseMemHandle, (void* start), return forget(start, Origin::Imported))

// Streams and events. Each query of a stream runs one piece of work, so that a host which polls makes progress.

CALL_IN_CONTEXT(cuStreamCreate, (Stream** stream, unsigned), {
  *stream = &streams.emplace_back(Stream{current_card()});
  counts.live++;
})
CALL_IN_CONTEXT(cuStreamDestroy_v2, (Stream* stream), {
  stream->own.drain();
  counts.live--;
})
CALL_IN_CONTEXT(cuStreamSynchronize, (Stream* stream), return wait_for_stream(stream_of(stream), stream_of(stream).own.enqueued))

CALL_IN_CONTEXT(cuStreamQuery, (Stream* handle), {
  Queue& queue = stream_of(handle).own;
  if (const int status = wait_for_stream(stream_of(handle), std::min(queue.done + 1, queue.enqueued))) return status;
  if (queue.done < queue.enqueued) return NotReady;
})

CALL_IN_CONTEXT(cuEventCreate, (Event** event, unsigned), {
  *event = new Event;
  counts.live++;
})
CALL_IN_CONTEXT(cuEventDestroy_v2, (Event* event), {
  delete event;
  counts.live--;
})
CALL_IN_CONTEXT(cuEventRecord, (Event* event, Stream* handle), {
  Stream& stream = stream_of(handle);
  *event = {&stream.queue(), stream.queue().enqueued, stream.capture};
})

// Asking about an event is no wait, and runs nothing.
CALL_IN_CONTEXT(cuEventQuery, (Event* event), {
  if (event->capture || spoil_captures()) return CaptureUnsupported;
  if (!event->reached()) return NotReady;
})

CALL_IN_CONTEXT(cuEventSynchronize, (Event* event), {
  if (event->capture) return CaptureUnsupported;
  counts.waits++;
  event->await();
  return context_status();
})

CALL_IN_CONTEXT(cuStreamWaitEvent, (Stream* handle, Event* event, unsigned), {
  Stream& stream = stream_of(handle);
  if (event->capture && !stream.capture) {
    if (event->capture->ended) return IllegalState;
    stream.capture = event->capture;
    stream.branch = stream.capture->add_branch();
  }
  if (event->queue && event->capture != stream.capture && spoil_captures()) return CaptureIsolation;
  stream.queue().add([awaited = *event] { awaited.await(); });
})

// Graphs.

CALL_IN_CONTEXT(cuStreamIsCapturing, (Stream* stream, int* capturing), *capturing = stream_of(stream).capture != nullptr)

CALL_IN_CONTEXT(cuStreamBeginCapture_v2, (Stream* stream, int), {
  if (uintptr_t(stream) <= 2 || stream->capture) return IllegalState;
  stream->capture = new Graph;
  stream->branch = stream->capture->add_branch();
})

CALL_IN_CONTEXT(cuStreamEndCapture, (Stream* origin, Graph** graph), {
  *graph = stream_of(origin).capture;
  if (!*graph) return IllegalState;
  for (Stream& stream : streams) {
    if (stream.capture == *graph) stream.capture = nullptr;
  }
  (*graph)->ended = true;
  if ((*graph)->spoiled) return CaptureInvalidated;
})

CALL_IN_CONTEXT(cuGraphInstantiateWithFlags, (Graph** executable, Graph* graph, uint64_t), *executable = graph)
CALL_IN_CONTEXT(cuGraphDestroy, (Graph*))
CALL_IN_CONTEXT(cuGraphExecDestroy, (Graph*))

CALL_IN_CONTEXT(cuGraphLaunch, (Graph* graph, Stream* stream), {
  stream_of(stream).queue().add([graph, card = current_card()] {
    if (!graph->replay()) last_fault = cards[card].fault = "a stream that joined a capture was not waited for";
  });
})
