#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

namespace whimbrel {

class Sha256 {
 public:
  Sha256();

  void add(std::span<const std::byte> bytes);
  // In lower-case hex. Nothing may be added afterwards.
  std::string finish();

 private:
  // OpenSSL's, or on Windows the system's.
  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace whimbrel
