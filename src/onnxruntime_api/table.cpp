#include "onnxruntime_api/table.h"

#include <array>

#include "onnxruntime_api/entries/entry.h"
#include "whimbrel/version.h"

namespace whimbrel::ort {
namespace {

// A binding may copy the whole struct of a newer ONNX Runtime, whatever version it asked for.
constexpr size_t kApiSlots = 768;
constexpr size_t kOtherSlots = 256;

OrtStatus* not_implemented(const char* table, const char* entry) noexcept {
  char message[160];
  std::snprintf(message, sizeof(message), "%s::%s is not implemented by Whimbrel", table, entry);
  return make_status(ORT_NOT_IMPLEMENTED, message);
}

// An entry that returns no status does nothing, and returns zero.
template <binding::Name kTable, binding::Name kEntry, class Result, class... Arguments>
auto stub_for(Result(ORT_API_CALL* /*signature*/)(Arguments...)) {
  return +[](Arguments...) noexcept -> Result {
    if constexpr (std::is_same_v<Result, OrtStatus*>) return not_implemented(kTable.text, kEntry.text);
    return Result();
  };
}

OrtStatus* unknown_entry(const char* table, size_t slot) noexcept {
  char entry[32];
  std::snprintf(entry, sizeof(entry), "(entry %zu)", slot);
  return not_implemented(table, entry);
}

// For a slot whose name and arguments are not known. The caller cleans up the arguments on every supported system.
template <binding::Name kTable, size_t kSlot>
OrtStatus* unknown_slot() {
  return unknown_entry(kTable.text, kSlot);
}

template <binding::Name kTable, size_t kFirst, size_t... kSlots>
constexpr auto unknown_slots(std::index_sequence<kSlots...> /*slots*/) {
  return std::array<OrtStatus* (*)(), sizeof...(kSlots)>{unknown_slot<kTable, kFirst + kSlots>...};
}

template <binding::Name kTable, class Table, size_t kSlots>
struct Padded {
  static constexpr size_t kKnown = sizeof(Table) / sizeof(void*);

  Table known{};
  std::array<OrtStatus* (*)(), kSlots - kKnown> rest =
      unknown_slots<kTable, kKnown>(std::make_index_sequence<kSlots - kKnown>());
};

// The build lists each table's entries from the header, as X(name).
#define X(name) +1
static_assert(0
#include "OrtApi.inc"
              == sizeof(OrtApi) / sizeof(void*));
#undef X

// Bindings read these at their start. None of their entries is implemented.
const OrtCompileApi* compile_table() {
  static const auto padded = [] {
    Padded<"OrtCompileApi", OrtCompileApi, kOtherSlots> table;
#define X(name) table.known.name = stub_for<"OrtCompileApi", #name>(table.known.name);
#include "OrtCompileApi.inc"
#undef X
    return table;
  }();
  return &padded.known;
}

const OrtInteropApi* interop_table() {
  static const auto padded = [] {
    Padded<"OrtInteropApi", OrtInteropApi, kOtherSlots> table;
#define X(name) table.known.name = stub_for<"OrtInteropApi", #name>(table.known.name);
#include "OrtInteropApi.inc"
#undef X
    return table;
  }();
  return &padded.known;
}

struct Table {
  Table() {
    OrtApi& api = padded.known;
    for (const auto add :
         {add_custom_operator_entries, add_environment_entries, add_memory_entries, add_option_entries,
          add_provider_entries, add_run_entries, add_session_entries, add_type_entries, add_value_entries}) {
      add(api);
    }
    ENTRY(GetBuildInfoString) = [] { return "Whimbrel " WHIMBREL_VERSION ", standing in for ONNX Runtime"; };
    ENTRY(GetCompileApi) = [] { return compile_table(); };
    ENTRY(GetInteropApi) = [] { return interop_table(); };
#define X(name) fill(api.name, stub_for<"OrtApi", #name>(api.name), #name);
#include "OrtApi.inc"
#undef X
  }

  template <class Pointer, class Stub>
  void fill(Pointer& slot, Stub stub, const char* name) {
    if (slot != nullptr) return;
    slot = stub;
    unimplemented.append(name).append("\n");
  }

  Padded<"OrtApi", OrtApi, kApiSlots> padded;
  std::string unimplemented;
};

// Never destroyed, as programs call it from their own static destructors.
const Table& table() {
  static const auto& instance = *new Table;
  return instance;
}

}  // namespace

const OrtApi& api_table() { return table().padded.known; }
const std::string& unimplemented_entries() { return table().unimplemented; }

}  // namespace whimbrel::ort
