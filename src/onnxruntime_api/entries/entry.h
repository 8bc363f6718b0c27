// How an entry of the table is written:
//
//   ENTRY(CreateRunOptions) = [](OrtRunOptions*& out) { out = new OrtRunOptions; };
//
// The function takes the entry's arguments in their order. Where it takes a reference, a string, a path or a NotNull
// for a pointer, a null one is refused before it is called. It throws to fail. An entry that returns a status gives
// that of the exception, and any other gives zero. It takes an int for an enumeration, in which C may pass any number.
#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "onnxruntime_api/objects/status.h"

namespace whimbrel::ort {

// For a pointer that a reference cannot stand for.
template <class T>
struct NotNull {
  T* pointer;
};

// The caller's array, which may be null if it is empty.
template <class T>
std::span<T> array_of(T* items, size_t count, std::string_view what) {
  if (items == nullptr && count > 0) fail(ORT_INVALID_ARGUMENT, "the array of {} is null", what);
  return {items, count};
}

// The same for an array of pointers, of which none may be null.
template <class T>
std::span<T* const> pointers_of(T* const* items, size_t count, std::string_view what) {
  const std::span<T* const> all = array_of(items, count, what);
  if (const auto null = std::find(all.begin(), all.end(), nullptr); null != all.end())
    fail(ORT_INVALID_ARGUMENT, "item {} of the {} is null", null - all.begin(), what);
  return all;
}

template <class List>
auto& item_at(List& list, size_t index, std::string_view what) {
  if (index >= list.size()) fail(ORT_INVALID_ARGUMENT, "there is no {} {}, as there are {}", what, index, list.size());
  return list[index];
}

// For an enumeration without gaps.
template <class Enum>
Enum enumerator(int number, Enum first, Enum last, std::string_view what) {
  if (number < static_cast<int>(first) || number > static_cast<int>(last))
    fail(ORT_INVALID_ARGUMENT, "{} is no {}", number, what);
  return static_cast<Enum>(number);
}

// Tells a caller with a null buffer the size that it needs. Otherwise `size` is the room that it has, and becomes what
// was written.
template <class T>
void copy_out(std::span<const T> items, T* buffer, size_t& size) {
  const size_t room = std::exchange(size, items.size());
  if (buffer == nullptr) return;
  if (room < items.size())
    fail(ORT_INVALID_ARGUMENT, "the buffer has room for {}, but {} is needed", room, items.size());
  std::copy(items.begin(), items.end(), buffer);
}
// With its null character.
inline void copy_out(const std::string& text, char* buffer, size_t& size) {
  copy_out(std::span(text.c_str(), text.size() + 1), buffer, size);
}

namespace binding {

template <size_t kSize>
struct Name {
  constexpr Name(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }  // NOLINT: implicit
  char text[kSize];
};

// C++ may not read an enumeration that holds a number outside its range, so this copies its bytes.
template <class Argument>
auto without_enumeration(const Argument& argument) {
  if constexpr (std::is_enum_v<Argument>) {
    int number = 0;
    static_assert(sizeof(Argument) == sizeof(number));
    std::memcpy(&number, &argument, sizeof(number));
    return number;
  } else {
    return argument;
  }
}

template <class Parameter, class Argument>
decltype(auto) convert(Argument argument, size_t position) {
  using Plain = std::remove_cvref_t<Parameter>;
  if constexpr (!std::is_reference_v<Parameter> && (std::is_pointer_v<Plain> || !std::is_pointer_v<Argument>)) {
    static_assert(std::is_convertible_v<Argument, Parameter> &&
                  (std::is_pointer_v<Plain> || std::is_same_v<Argument, Parameter>));
    return Parameter(argument);
  } else {
    if (argument == nullptr) fail(ORT_INVALID_ARGUMENT, "argument {} is null", position + 1);
    if constexpr (std::is_same_v<Plain, std::string> || std::is_same_v<Plain, std::filesystem::path>) {
      return Plain(argument);
    } else if constexpr (std::is_reference_v<Parameter>) {
      return static_cast<Parameter>(*argument);
    } else {
      return Plain{argument};
    }
  }
}

template <class Function, class Result, class... Parameters, size_t... kPositions, class... Arguments>
Result call(Result (Function::* /*signature*/)(Parameters...) const, std::index_sequence<kPositions...> /*positions*/,
            Arguments... arguments) {
  return Function()(convert<Parameters>(arguments, kPositions)...);
}

template <Name kName, class Function, class Result, class... Arguments>
Result ORT_API_CALL guarded(Arguments... arguments) noexcept {
  const auto invoke = [&] {
    return call(&Function::operator(), std::index_sequence_for<Arguments...>(), without_enumeration(arguments)...);
  };
  try {
    if constexpr (std::is_void_v<decltype(invoke())>) {
      invoke();
      return Result();
    } else {
      return invoke();
    }
  } catch (...) {
    if constexpr (std::is_same_v<Result, OrtStatus*>) return status_of_current_exception(kName.text);
    return Result();
  }
}

template <Name kName, class Pointer>
struct Slot {
  template <class Function>
  void operator=(Function /*function*/) const {
    pointer = instance<Function>(pointer);
  }
  template <class Function, class Result, class... Arguments>
  static auto instance(Result(ORT_API_CALL* /*signature*/)(Arguments...)) {
    return &guarded<kName, Function, Result, Arguments...>;
  }

  Pointer& pointer;
};

template <Name kName, class Pointer>
Slot<kName, Pointer> slot(Pointer& pointer) {
  return {pointer};
}

}  // namespace binding

#define ENTRY(name) ::whimbrel::ort::binding::slot<#name>(api.name)
#define RELEASE_ENTRY(type) ENTRY(Release##type) = [](Ort##type* object) { delete object; }

// Each fills in the entries of one file.
void add_custom_operator_entries(OrtApi& api);
void add_environment_entries(OrtApi& api);
void add_memory_entries(OrtApi& api);
void add_option_entries(OrtApi& api);
void add_provider_entries(OrtApi& api);
void add_run_entries(OrtApi& api);
void add_session_entries(OrtApi& api);
void add_type_entries(OrtApi& api);
void add_value_entries(OrtApi& api);

}  // namespace whimbrel::ort
