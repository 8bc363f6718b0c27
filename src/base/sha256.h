#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;

namespace whimbrel {

class Sha256 {
 public:
  Sha256();

  void add(std::span<const std::byte> bytes);
  // In lower-case hex. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace whimbrel
