// Prints the operator table for scripts/write_operators.py: a line for each operator, with the opsets of its forms.
#include <fmt/ranges.h>

#include "ops/registry.h"

int main() {
  for (const auto& [name, forms] : whimbrel::Registry::standard().lines()) {
    std::vector<int> opsets;
    for (const auto& form : forms) opsets.push_back(form.first);
    fmt::print("{} {}\n", name, fmt::join(opsets, " "));
  }
}
