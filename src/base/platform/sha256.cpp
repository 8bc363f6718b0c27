#include "base/platform/sha256.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

#if defined(_WIN32)
#include "base/platform/windows/system.h"
// It needs <windows.h> first.
#include <bcrypt.h>
#else
#include <openssl/evp.h>
#endif

namespace whimbrel {
namespace {

using Digest = std::array<unsigned char, 32>;

#if defined(_WIN32)
void check(NTSTATUS status) {
  if (!BCRYPT_SUCCESS(status)) fail(ErrorCode::RuntimeUnavailable, "Windows cannot compute SHA-256");
}

void* make_context() {
  static const BCRYPT_ALG_HANDLE algorithm = [] {
    BCRYPT_ALG_HANDLE opened = nullptr;
    check(BCryptOpenAlgorithmProvider(&opened, BCRYPT_SHA256_ALGORITHM, nullptr, 0));
    return opened;
  }();
  BCRYPT_HASH_HANDLE hash = nullptr;
  check(BCryptCreateHash(algorithm, &hash, nullptr, 0, nullptr, 0, 0));
  return hash;
}

void free_context(void* context) { BCryptDestroyHash(context); }

void update(void* context, std::span<const std::byte> bytes) {
  for (size_t count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    count = std::min(bytes.size(), platform::kLargestTransfer);
    check(BCryptHashData(context, reinterpret_cast<PUCHAR>(const_cast<std::byte*>(bytes.data())), count, 0));
  }
}

void conclude(void* context, Digest& digest) { check(BCryptFinishHash(context, digest.data(), digest.size(), 0)); }
#else
void check(int status) {
  if (status != 1) fail(ErrorCode::RuntimeUnavailable, "OpenSSL cannot compute SHA-256");
}

void free_context(void* context) { EVP_MD_CTX_free(static_cast<EVP_MD_CTX*>(context)); }

void* make_context() {
  std::unique_ptr<EVP_MD_CTX, void (*)(void*)> context(EVP_MD_CTX_new(), free_context);
  if (!context) throw std::bad_alloc();
  check(EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr));
  return context.release();
}

void update(void* context, std::span<const std::byte> bytes) {
  check(EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(context), bytes.data(), bytes.size()));
}

void conclude(void* context, Digest& digest) {
  check(EVP_DigestFinal_ex(static_cast<EVP_MD_CTX*>(context), digest.data(), nullptr));
}
#endif

}  // namespace

Sha256::Sha256() : context_(make_context(), free_context) {}

void Sha256::add(std::span<const std::byte> bytes) { update(context_.get(), bytes); }

std::string Sha256::finish() {
  Digest digest{};
  conclude(context_.get(), digest);
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace whimbrel
