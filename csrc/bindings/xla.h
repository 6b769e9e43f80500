// The XLA FFI handlers, which JAX calls on its own threads without the GIL.
#pragma once

#include "bindings/arrays.h"
#include "bindings/xla_kernels.h"

namespace fastparse::xla {

inline void execute_on_host(const CallFrame&, const CustomCall& call) {
  HostCall(call).run_kernel();
  call.store_int32_result();
}

// Destroys `error`, and returns whether there was one.
inline bool discard_error(const Api& api, Error* error) {
  DestroyErrorArguments arguments{sizeof arguments, nullptr, error};
  if (error) api.destroy_error(&arguments);
  return error;
}

// Device memory until the handler returns. XLA reuses it only for later work on the stream.
class ScratchMemory {
 public:
  explicit ScratchMemory(const CallFrame& frame) : api_(*frame.api), context_(frame.context) {}
  ScratchMemory(const ScratchMemory&) = delete;
  ~ScratchMemory() {
    for (FreeArguments& allocation : allocations_)
      discard_error(api_, api_.free_device_memory(&allocation));
  }

  char* allocate_bytes(size_t byte_count) {
    constexpr size_t kAlignment = 128;
    allocations_.reserve(allocations_.size() + 1);
    AllocateArguments arguments{sizeof arguments, nullptr,    context_,
                                byte_count,       kAlignment, nullptr};
    if (discard_error(api_, api_.allocate_device_memory(&arguments))) throw std::bad_alloc();
    allocations_.push_back({sizeof(FreeArguments), nullptr, context_, byte_count, arguments.data});
    return static_cast<char*>(arguments.data);
  }

 private:
  const Api& api_;
  Context* context_;
  std::vector<FreeArguments> allocations_;
};

// `open_device` takes XLA's stream.
template <std::unique_ptr<cuda::Device> (*open_device)(void* stream)>
void execute_on_stream(const CallFrame& frame, const CustomCall& call) {
  GetStreamArguments arguments{sizeof arguments, nullptr, frame.context, nullptr};
  if (discard_error(*frame.api, frame.api->get_stream(&arguments)))
    throw std::runtime_error("XLA provided no stream for a call on a device");
  ScratchMemory scratch(frame);
  run_on_device(call, *open_device(arguments.stream),
                [&](size_t byte_count) { return scratch.allocate_bytes(byte_count); });
}

#ifdef FASTPARSE_CUDA_VERSION
// XLA makes the stream's GPU current before it calls a handler.
inline std::unique_ptr<cuda::Device> open_current_gpu(void* stream) {
  return cuda::open_gpu(cuda::get_current_gpu(), stream);
}
#endif

#ifdef FASTPARSE_EMULATOR
inline std::unique_ptr<cuda::Device> open_serial_emulator(void*) {
  return cuda::open_emulator(/*warps_per_block=*/1, /*warp_size=*/1, /*shared_bytes=*/16384);
}

// For XLA's CPU runtime, which has neither a stream nor a device allocator.
inline void execute_in_emulator(const CallFrame&, const CustomCall& call) {
  std::vector<std::unique_ptr<char[]>> allocations;
  run_on_device(call, *open_serial_emulator(nullptr), [&](size_t byte_count) {
    return allocations.emplace_back(std::make_unique_for_overwrite<char[]>(byte_count)).get();
  });
}
#endif

// Returns false if the frame is a call, and not the runtime's query for the handler's version.
inline bool answer_metadata_query(const CallFrame& frame) {
  if (!frame.extensions || frame.extensions->type != kMetadataExtension) return false;
  if (frame.extensions->struct_size < sizeof(MetadataExtension)) return true;
  Metadata& metadata = *reinterpret_cast<MetadataExtension*>(frame.extensions)->metadata;
  // A query has no Api to create an error with. Without a version, XLA rejects the handler.
  if (metadata.struct_size < offsetof(Metadata, traits) + sizeof metadata.traits) return true;
  metadata.version = {sizeof(Version), nullptr, kMajorVersion, kMinorVersion};
  metadata.traits = 0;  // Scratch memory is allocated per call, so a CUDA graph cannot replay it.
  return true;
}

inline Error* create_error(const Api& api, int code, const char* message) {
  CreateErrorArguments arguments{offsetof(CreateErrorArguments, code) + sizeof code, nullptr,
                                 message, code};
  return api.create_error(&arguments);
}

template <void (*execute)(const CallFrame&, const CustomCall&)>
Error* handle_call(CallFrame* frame) noexcept {
  if (answer_metadata_query(*frame)) return nullptr;
  const Api& api = *frame->api;
  try {
    require(frame->struct_size >= sizeof(CallFrame) && api.struct_size >= sizeof(Api),
            "struct_size of XLA's call frame and API must be at least ", sizeof(CallFrame), " and ",
            sizeof(Api), ", got ", frame->struct_size, " and ", api.struct_size);
    require(frame->stage == kExecuteStage, "stage must be ", kExecuteStage, ", got ", frame->stage);
    const DefaultFloatEnvironment environment;
    const CustomCall call(*frame, /*is_on_host=*/execute == execute_on_host);
    if (call.get_sentence_count()) execute(*frame, call);
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return create_error(api, kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    return create_error(api, kResourceExhausted, "fastparse could not allocate scratch memory");
  } catch (const std::exception& error) {
    return create_error(api, kInternalError, error.what());
  } catch (...) {
    return create_error(api, kInternalError, "a fastparse kernel threw an unknown exception");
  }
}

inline void bind_xla(py::module_& module) {
  py::dict handlers;
  const auto add_handler = [&](const char* name, Handler handler) {
    handlers[name] = py::capsule(reinterpret_cast<void*>(handler));
  };
  add_handler("cpu", handle_call<execute_on_host>);
#ifdef FASTPARSE_CUDA_VERSION
  add_handler("CUDA", handle_call<execute_on_stream<open_current_gpu>>);
#endif
#ifdef FASTPARSE_EMULATOR
  add_handler("emulator", handle_call<execute_in_emulator>);
  add_handler("emulator_on_stream", handle_call<execute_on_stream<open_serial_emulator>>);
#endif
  module.attr("XLA_HANDLERS") = handlers;
}

}  // namespace fastparse::xla
