#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "base/memory/memory_budget.h"
#include "exec/planner.h"
#include "exec/schedule.h"
#include "passes/rows/passes.h"
#include "providers/registry/registry.h"
#include "session/loading/custom_operators.h"
#include "session/loading/padding_proof.h"
#include "session/loading/recent_cache.h"
#include "session/loading/signature.h"
#include "session/loading/source.h"

namespace whimbrel {

// What a session can tell about its model, even after it has been closed.
struct ModelDescription {
  Signature signature;
  ModelMetadata metadata;
  // Empty for bytes.
  std::optional<std::string> path;
  int64_t bytes = 0;
  std::optional<std::string> sha256 = std::nullopt;
  // Packed or as they came, and not counting those that stay mapped.
  int64_t weight_bytes = 0;
  IoTrace trace = {};
  std::shared_ptr<const Model> outline = nullptr;
  std::vector<NodePrecision> precisions = {};
};

// A model's plans and weights, which several sessions may share. Any threads may call it at once.
class LoadedModel {
 public:
  // The options have been resolved.
  LoadedModel(Source source, const SessionOptions& options, const StopSource* stop);
  // The same model, planned again under other options.
  LoadedModel(const LoadedModel& original, const SessionOptions& options, const StopSource* stop);

  // Resolved options, with those about loading replaced by the ones that it was loaded with.
  SessionOptions options_for_sharing(SessionOptions options) const;
  // Whether these options would give the same plans.
  bool suits(const SessionOptions& options) const;

  const std::shared_ptr<const ModelDescription>& description() const { return description_; }
  const Source& source() const { return source_; }
  // Set where another runtime has the model, which then has no schedules.
  Delegate* delegate() const { return delegate_.get(); }

  // It keeps its plan alive. Making one for a new request may take as long as a load.
  std::shared_ptr<const Schedule> schedule(const RunRequest& binding, int threads, const StopSource* stop);

  // Throws if the declared outputs need an operator that the engine lacks.
  void expect_supported() const;

  // Whether the plan leaves out padding by itself.
  PackedRows packed_rows() const;
  // It is made when it is first asked for.
  std::shared_ptr<const PaddingProof> padding_proof(PaddingSide side, const StopSource* stop);

 private:
  struct Program;
  void load(const StopSource* stop);
  void load_into_delegate(bool is_first_load);
  void compile_main(Model model, ModelDescription& description, const StopSource* stop);
  void count_weights(ModelDescription& description, int64_t held_before);
  std::shared_ptr<Program> compile(Graph& graph, const StopSource* stop,
                                   std::vector<NodePrecision>* precisions = nullptr) const;

  const SessionOptions options_;
  const SessionOperators operators_;
  Source source_;
  std::shared_ptr<const ModelDescription> description_;
  std::unique_ptr<Delegate> delegate_ =
      options_.load_mode == LoadMode::MetadataOnly ? nullptr : find_provider(options_.provider).open_delegate(options_);
  // Null for metadata only.
  std::shared_ptr<Program> main_;
  GraphRequest main_request_;
  // For runs that feed a default or ask for a value between nodes.
  RecentCache<GraphRequest, Program> others_;
  RecentCache<PaddingSide, const PaddingProof> padding_proofs_{2};
};

}  // namespace whimbrel
