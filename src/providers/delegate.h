// A provider that runs whole models in another runtime. It lives in a plug-in, which sees only the public headers.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "whimbrel/session.h"

namespace whimbrel {

// Once it has loaded a model, any threads may call it at once.
class Delegate {
 public:
  // Where the model's external data claims to be.
  static constexpr const char* kDataLocation = "weights";

  virtual ~Delegate() = default;

  // The bytes may go afterwards.
  virtual void load(std::span<const std::byte> model, std::span<const std::byte> external_data) = 0;
  virtual std::vector<Value> run(const Inputs& inputs, const std::vector<std::string>& names,
                                 const std::stop_token& stop) = 0;

  // With SessionOptions::capture_placement, and once: the nodes of the runs so far.
  virtual EventLog take_events() = 0;
  // Whether a run has failed in a way that another load may mend.
  virtual bool faulted() const = 0;
  virtual std::map<std::string, std::string> describe() const = 0;
};

struct DelegateRequest {
  const SessionOptions& options;
  std::string library;
  bool strict_placement;
  // The runtime's CPU provider stands in for CUDA.
  bool testing;
  // For the runtime's own provider.
  std::map<std::string, std::string> provider_options;
};

// What the plug-in exports under the name below. The caller owns the result.
using OpenDelegate = Delegate* (*)(const DelegateRequest& request);
inline constexpr const char* kOpenDelegate = "whimbrel_open_delegate";

}  // namespace whimbrel
