#include "descriptions.h"

#include "values.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

nb::object python_class(const char* name) { return nb::module_::import_("whimbrel._descriptions").attr(name); }

nb::object dimension_to_python(const Dimension& dimension) {
  if (dimension.size >= 0) return nb::cast(dimension.size);
  return dimension.name.empty() ? nb::none() : text_to_python(dimension.name);
}

nb::dict counts_to_python(const std::map<std::string, int64_t>& counts) {
  nb::dict dict;
  for (const auto& [name, count] : counts) dict[text_to_python(name)] = count;
  return dict;
}

std::vector<Shape> shapes_from_python(const nb::object& shapes) {
  std::vector<Shape> result;
  for (const nb::handle shape : shapes) result.push_back(shape_from_python(shape));
  return result;
}

}  // namespace

nb::list describe(const std::vector<ValueInfo>& values) {
  const nb::object make = python_class("NodeArg");
  return list_of(values, [&](const ValueInfo& info) {
    const nb::list shape = info.shape ? list_of(*info.shape, dimension_to_python) : nb::list();
    return make(text_to_python(info.name), text_to_python(info.type), shape, text_to_python(to_string(info.kind)),
                static_cast<int>(info.element_type), static_cast<int>(info.key_type));
  });
}

nb::object describe(const ModelMetadata& metadata) {
  nb::dict custom;
  for (const auto& [key, value] : metadata.custom) custom[text_to_python(key)] = text_to_python(value);
  return python_class("ModelMetadata")(metadata.ir_version, text_to_python(metadata.producer_name),
                                       text_to_python(metadata.producer_version), text_to_python(metadata.domain),
                                       metadata.version, text_to_python(metadata.description),
                                       text_to_python(metadata.graph_name), text_to_python(metadata.graph_description),
                                       counts_to_python(metadata.opsets), custom);
}

nb::object describe(const ModelInfo& info) {
  return python_class("ModelInfo")(describe(info.metadata), describe(info.inputs), describe(info.outputs),
                                   counts_to_python(info.operator_counts), list_of(info.unsupported, text_to_python),
                                   info.file_bytes, info.parameters, describe(info.values));
}

nb::list describe(const EventLog& log) {
  const nb::object make = python_class("NodeEvent");
  return list_of(log, [&](const NodeEvent& event) {
    return make(text_to_python(event.name), text_to_python(event.op_type), event.index,
                list_of(event.origins, text_to_python), event.owner_index, text_to_python(event.owner_attribute),
                event.start_ns, event.duration_ns, list_of(event.input_shapes, shape_to_python),
                list_of(event.output_shapes, shape_to_python), event.input_bytes, event.output_bytes, event.flops,
                text_to_python(event.provider), event.loops, event.tasks, event.parallel_ns);
  });
}

EventLog events_from_python(nb::handle events) {
  EventLog log;
  for (const nb::handle event : events) {
    const auto number = [&](const char* name) { return nb::cast<int64_t>(event.attr(name)); };
    log.push_back({.name = text_from_python(event.attr("name")),
                   .op_type = text_from_python(event.attr("op_type")),
                   .index = number("index"),
                   .origins = texts_from_python(event.attr("origins")),
                   .owner_index = number("owner_index"),
                   .owner_attribute = text_from_python(event.attr("owner_attribute")),
                   .start_ns = number("start_ns"),
                   .duration_ns = number("duration_ns"),
                   .input_shapes = shapes_from_python(event.attr("input_shapes")),
                   .output_shapes = shapes_from_python(event.attr("output_shapes")),
                   .input_bytes = number("input_bytes"),
                   .output_bytes = number("output_bytes"),
                   .flops = number("flops"),
                   .provider = text_from_python(event.attr("provider")),
                   .loops = number("loops"),
                   .tasks = number("tasks"),
                   .parallel_ns = number("parallel_ns")});
  }
  return log;
}

}  // namespace whimbrel::python
