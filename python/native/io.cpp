#include "io.h"

#include "gil.h"
#include "values.h"
#include "whimbrel/error.h"
#include "whimbrel/io.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

Storage storage_from_python(nb::handle name) {
  const std::string text = text_from_python(name);
  for (const Storage storage : {Storage::Mapped, Storage::Warm, Storage::Cold, Storage::Unknown}) {
    if (to_string(storage) == text) return storage;
  }
  throw Error(ErrorCode::InvalidArgument, "storage is '" + text + "', but must be mapped, warm, cold or unknown");
}

nb::tuple resolve(nb::handle storage, int64_t size, int threads, int64_t block_bytes, int cores) {
  const IoPolicy policy = resolve_io_policy(storage_from_python(storage), size, {threads, block_bytes}, cores);
  return nb::make_tuple(policy.workers, policy.block_bytes);
}

nb::object save(nb::handle source, nb::handle target, bool external_data, bool optimize, int threads,
                int64_t block_bytes, const Limits& limits) {
  const std::string from = text_from_python(source);
  const std::string to = text_from_python(target);
  IoTrace trace;
  {
    const WithoutGil released;
    trace = save_model(from, to, {external_data, optimize, {threads, block_bytes}, limits});
  }
  return text_to_python(to_json(trace));
}

}  // namespace

void bind_io(nb::module_& module) {
  module.def("probe_storage",
             [](nb::handle path) { return text_to_python(to_string(probe_storage(text_from_python(path)))); });
  module.def("resolve_io_policy", resolve);
  module.def("save_model", save);
}

}  // namespace whimbrel::python
