#include "passes/optimize.h"

#include <algorithm>
#include <array>

#include "passes/analysis/analysis.h"
#include "passes/analysis/exactness.h"
#include "passes/fuse/passes.h"
#include "passes/quant/passes.h"
#include "passes/rows/passes.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

// A pass works on one graph, not on those inside it, and may rely on the facts of its edges.
struct Pass {
  std::string_view name;
  OptimizationLevel level;
  void (*run)(Graph&, const Registry&);
};

// Folding is part of the analysis, because each feeds the other.
constexpr std::string_view kFolding = "fold_constants";

// Basic passes leave standard ONNX. A name that comes twice is one pass, run again on what the others have left.
constexpr std::array kPasses{
    Pass{"remove_identities", OptimizationLevel::Basic, remove_identities},
    Pass{"merge_duplicates", OptimizationLevel::Basic, merge_duplicates},
    Pass{"fuse_dynamic_quantization", OptimizationLevel::All, fuse_dynamic_quantization},
    Pass{"tabulate_codes", OptimizationLevel::All, tabulate_codes},
    Pass{"fuse_qdq", OptimizationLevel::All, fuse_qdq},
    Pass{"shorten_shape_arithmetic", OptimizationLevel::All, shorten_shape_arithmetic},
    Pass{"merge_transposes", OptimizationLevel::All, merge_transposes},
    Pass{"sink_reshapes", OptimizationLevel::All, sink_reshapes},
    Pass{"merge_transposes", OptimizationLevel::All, merge_transposes},
    Pass{"split_products", OptimizationLevel::All, split_products},
    Pass{"simplify_masks", OptimizationLevel::All, simplify_masks},
    Pass{"fuse_activations", OptimizationLevel::All, fuse_activations},
    Pass{"fuse_normalizations", OptimizationLevel::All, fuse_normalizations},
    Pass{"fuse_rotary", OptimizationLevel::All, fuse_rotary},
    Pass{"fuse_attention", OptimizationLevel::All, fuse_attention},
    Pass{"fuse_attention_weights", OptimizationLevel::All, fuse_attention_weights},
    Pass{"fuse_quantized_epilogues", OptimizationLevel::All, fuse_quantized_epilogues},
    Pass{"fuse_matmul", OptimizationLevel::All, fuse_matmul},
    Pass{"group_matmuls", OptimizationLevel::All, group_matmuls},
    Pass{"skip_unread_rows", OptimizationLevel::All, skip_unread_rows},
    Pass{"skip_padded_rows", OptimizationLevel::All, skip_padded_rows},
    Pass{"fuse_caches", OptimizationLevel::All, fuse_caches},
    Pass{"fuse_conv", OptimizationLevel::All, fuse_conv},
    Pass{"choose_layout", OptimizationLevel::All, choose_layout},
    Pass{"merge_transposes", OptimizationLevel::All, merge_transposes},
    Pass{"merge_duplicates", OptimizationLevel::All, merge_duplicates},
    Pass{"pool_codes", OptimizationLevel::All, pool_codes},
    Pass{"fuse_separable", OptimizationLevel::All, fuse_separable},
    Pass{"fuse_elementwise", OptimizationLevel::All, open_instance_norms},
    Pass{"fuse_reductions", OptimizationLevel::All, fuse_reductions},
    Pass{"fuse_elementwise", OptimizationLevel::All, fuse_elementwise},
};

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

std::vector<std::string> optional_pass_names() {
  std::vector<std::string> names{std::string(kFolding)};
  for (const Pass& pass : kPasses) {
    if (!contains(names, pass.name)) names.emplace_back(pass.name);
  }
  return names;
}

void optimize(Graph& graph, const PassOptions& options) {
  const auto enabled = [&](std::string_view name, OptimizationLevel level) {
    return options.level >= level && !contains(options.disabled, name);
  };
  Analysis analysis(options.operators, options.limits, enabled(kFolding, OptimizationLevel::Basic),
                    options.adds_no_nodes);
  analysis.refine = [&](Node& /*node*/) { check_load_stop(options.stop); };
  analysis.check(graph);
  if (!options.adds_no_nodes) {
    keep_visible_rounding(graph, options.operators);
    for_each_graph(graph, [&](Graph& part) { analysis.update(part); });
  }
  for_each_graph(graph, [&](Graph& part) {
    remove_dead_nodes(part, options.operators);
    if (options.per_row_quantization) {
      quantize_per_row(part);
      analysis.update(part);
    }
    for (const Pass& pass : kPasses) {
      if (!enabled(pass.name, pass.level)) continue;
      check_load_stop(options.stop);
      pass.run(part, options.operators);
      analysis.update(part);
      remove_dead_nodes(part, options.operators);
    }
  });
}

}  // namespace whimbrel
