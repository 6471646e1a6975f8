// XLA's one entry into the library. It uses the C API, whose header compiles in no time.
#include <stdexcept>
#include <string>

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

static Type type_of(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_F32:
      return Type::kFloat32;
    case XLA_FFI_DataType_S32:
      return Type::kInt32;
    case XLA_FFI_DataType_U32:
      return Type::kUint32;
    case XLA_FFI_DataType_PRED:
      return Type::kBool;
    default:
      return Type::kOther;
  }
}

static void convert(void** given, Size count, Buffer* buffers) {
  for (Size i = 0; i < count; i++) {
    auto* buffer = static_cast<XLA_FFI_Buffer*>(given[i]);
    buffers[i] = {buffer->data, type_of(buffer->dtype), Shape(buffer->rank, buffer->dims)};
  }
}

static void run(const Kernel& kernel, const XLA_FFI_CallFrame& frame) {
  auto* options = static_cast<XLA_FFI_Array*>(frame.attrs.attrs[1]);
  require(options->dtype == XLA_FFI_DataType_F64, "its options must be float64");
  Scratch<Buffer> arguments(frame.args.size), results(frame.rets.size);
  convert(frame.args.args, frame.args.size, arguments);
  convert(frame.rets.rets, frame.rets.size, results);
  const Size option_count = Size(options->size) - 1;  // twins.call pads them with one.
  Call call({"argument", arguments, frame.args.size}, {"result", results, frame.rets.size},
            static_cast<const double*>(options->data), option_count);
  kernel.run(call);
  call.check_all_taken();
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
  const XLA_FFI_Attrs& attributes = frame->attrs;
  if (attributes.size != 2 || attributes.types[0] != XLA_FFI_AttrType_STRING ||
      attributes.types[1] != XLA_FFI_AttrType_ARRAY) {
    return error(frame->api, XLA_FFI_Error_Code_INVALID_ARGUMENT,
                 "A call to sgjax takes the attributes `kernel` and `options`");
  }
  auto* name = static_cast<XLA_FFI_ByteSpan*>(attributes.attrs[0]);
  const Kernel* kernel = Kernel::find(name->ptr, name->len);
  if (!kernel) return error(frame->api, XLA_FFI_Error_Code_NOT_FOUND, "sgjax has no such kernel");
  try {
    run(*kernel, *frame);
  } catch (const std::invalid_argument& fault) {
    std::string message = std::string("sgjax's kernel ") + kernel->name + ": " + fault.what();
    return error(frame->api, XLA_FFI_Error_Code_INVALID_ARGUMENT, message.c_str());
  } catch (const std::bad_alloc&) {
    return error(frame->api, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, "Out of memory in a kernel");
  }
  return nullptr;
}

}  // namespace sgjax
