// XLA's one entry into the library. It uses the C API, whose header compiles in no time.
#include "call.h"
#include "xla/ffi/api/c_api.h"

namespace sgjax {

static XLA_FFI_Error* error(const XLA_FFI_Api* api, XLA_FFI_Error_Code code, const char* message) {
  XLA_FFI_Error_Create_Args args = {};
  args.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE;
  args.errc = code;
  args.message = message;
  return api->XLA_FFI_Error_Create(&args);
}

static void convert(void** buffers, Size count, Array* arrays) {
  for (Size i = 0; i < count; i++) {
    auto* buffer = static_cast<XLA_FFI_Buffer*>(buffers[i]);
    arrays[i] = {buffer->data, buffer->rank, buffer->dims};
  }
}

extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* sgjax_call(
    XLA_FFI_CallFrame* frame) {
  auto* extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {  // XLA only asks our version.
    XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                             XLA_FFI_API_MINOR};
    metadata->traits = 0;
    return nullptr;
  }
  // XLA sorts the attributes by name: `kernel`, `options`.
  auto* name = static_cast<XLA_FFI_ByteSpan*>(frame->attrs.attrs[0]);
  auto* options = static_cast<XLA_FFI_Array*>(frame->attrs.attrs[1]);
  const Kernel* kernel = Kernel::find(name->ptr, name->len);
  if (!kernel) return error(frame->api, XLA_FFI_Error_Code_NOT_FOUND, "sgjax has no such kernel");
  try {
    Scratch<Array> arguments(frame->args.size), results(frame->rets.size);
    convert(frame->args.args, frame->args.size, arguments);
    convert(frame->rets.rets, frame->rets.size, results);
    kernel->run({arguments, results, static_cast<const double*>(options->data)});
  } catch (const std::bad_alloc&) {
    return error(frame->api, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, "Out of memory in a kernel");
  }
  return nullptr;
}

}  // namespace sgjax
