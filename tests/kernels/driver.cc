// Stands in for XLA, so that any build can be tested. It makes the calls that standard input asks
// for, and answers each with an error's text, or with no text and the results.
// Each array is an allocation of its own, so a sanitizer sees any access beyond it.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "xla/ffi/api/c_api.h"

extern "C" XLA_FFI_Error* sgjax_call(XLA_FFI_CallFrame* frame);

struct XLA_FFI_Error {
  std::string message;
};

static XLA_FFI_Error* create_error(XLA_FFI_Error_Create_Args* args) {
  return new XLA_FFI_Error{args->message};
}

template <class T>
static std::vector<T> take() {
  int64_t bytes;
  if (fread(&bytes, sizeof bytes, 1, stdin) != 1) exit(0);
  std::vector<T> values(bytes / sizeof(T));
  if (bytes && fread(values.data(), bytes, 1, stdin) != 1) exit(1);
  return values;
}

static void give(const void* data, int64_t bytes) {
  fwrite(&bytes, sizeof bytes, 1, stdout);
  if (bytes) fwrite(data, 1, bytes, stdout);
}

// A call's arguments, or its results.
struct Arrays {
  Arrays() {
    for (int64_t type : take<int64_t>()) {
      shapes.push_back(take<int64_t>());
      data.push_back(take<char>());
      XLA_FFI_Buffer buffer = {};
      buffer.dtype = XLA_FFI_DataType(type);
      buffer.data = data.back().data();
      buffer.rank = shapes.back().size();
      buffer.dims = shapes.back().data();
      buffers.push_back(buffer);
    }
    pointers.reserve(buffers.size());
    for (XLA_FFI_Buffer& buffer : buffers) pointers.push_back(&buffer);
  }

  std::vector<std::vector<int64_t>> shapes;
  std::vector<std::vector<char>> data;
  std::vector<XLA_FFI_Buffer> buffers;
  std::vector<void*> pointers;
};

int main() {
  XLA_FFI_Api api = {};
  api.XLA_FFI_Error_Create = create_error;
  while (true) {
    auto name = take<char>();
    auto numbers = take<double>();
    Arrays arguments;
    Arrays results;

    XLA_FFI_ByteSpan kernel = {name.data(), name.size()};
    XLA_FFI_Array options = {XLA_FFI_DataType_F64, numbers.size(), numbers.data()};
    XLA_FFI_AttrType types[] = {XLA_FFI_AttrType_STRING, XLA_FFI_AttrType_ARRAY};
    void* attributes[] = {&kernel, &options};
    XLA_FFI_CallFrame frame = {};
    frame.api = &api;
    frame.args.size = arguments.pointers.size();
    frame.args.args = arguments.pointers.data();
    frame.rets.size = results.pointers.size();
    frame.rets.rets = results.pointers.data();
    frame.attrs.size = 2;
    frame.attrs.types = types;
    frame.attrs.attrs = attributes;

    if (XLA_FFI_Error* error = sgjax_call(&frame)) {
      give(error->message.data(), error->message.size());
      delete error;
    } else {
      give("", 0);
      for (const auto& result : results.data) give(result.data(), result.size());
    }
    fflush(stdout);
  }
}
