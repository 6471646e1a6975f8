// The checks that stand between a caller's arrays and a kernel's pointers.
#include "call.h"

#include <stdexcept>
#include <string>

namespace sgjax {

static const char* name_of(Type type) {
  switch (type) {
    case Type::kFloat32:
      return "float32";
    case Type::kInt32:
      return "int32";
    case Type::kUint32:
      return "uint32";
    case Type::kBool:
      return "bool";
    default:
      return "another type";
  }
}

// As "float32 [3, any]".
static std::string describe(Type type, Shape shape) {
  std::string text = name_of(type);
  if (shape.rank == kAny) return text;
  text += " [";
  for (Size axis = 0; axis < shape.rank; axis++) {
    if (axis > 0) text += ", ";
    text += shape[axis] == kAny ? "any" : std::to_string(shape[axis]);
  }
  return text + "]";
}

static bool matches(Shape given, Shape expected) {
  if (expected.rank == kAny) return true;
  if (given.rank != expected.rank) return false;
  for (Size axis = 0; axis < given.rank; axis++)
    if (expected[axis] != kAny && given[axis] != expected[axis]) return false;
  return true;
}

[[noreturn]] static void refuse_count(const char* fault, const char* role, Size count) {
  throw std::invalid_argument(std::string("it was given ") + fault + " " + role + "s (" +
                              std::to_string(count) + ")");
}

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

const Buffer& Buffers::take(Type type, Shape expected, bool may_be_none) {
  if (taken >= count) refuse_count("too few", role, count);
  const Size place = taken++;
  const Buffer& buffer = all[place];
  if (may_be_none && matches(buffer.shape, {0})) return buffer;
  if (buffer.type == type && matches(buffer.shape, expected)) return buffer;
  throw std::invalid_argument(std::string(role) + " " + std::to_string(place) + " must be " +
                              describe(type, expected) + ", and is " +
                              describe(buffer.type, buffer.shape));
}

double Call::option() {
  if (options_taken_ >= option_count_) refuse_count("too few", "option", option_count_);
  return options_[options_taken_++];
}

void Call::skip_arguments(Size count) {
  require(count >= 0, "a count cannot be negative");
  arguments_.taken += count;
}

void Call::check_all_taken() const {
  for (const Buffers& buffers : {arguments_, results_})
    if (buffers.taken < buffers.count) refuse_count("too many", buffers.role, buffers.count);
  if (options_taken_ < option_count_) refuse_count("too many", "option", option_count_);
}

}  // namespace sgjax
