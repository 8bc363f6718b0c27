#include "providers/vulkan/kernels/products.h"

#include <cstring>

#include "base/rounding.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/linear/matrix_product.h"
#include "ops/linear/specs.h"
#include "ops/shape_rules.h"
#include "providers/vulkan/kernels/formula.h"
#include "providers/vulkan/kernels/tiling.h"

namespace whimbrel::vulkan {
namespace {

using Term = Formula::Term;
using enum ElementType;

// Of one sum in one dispatch. Mesa's software device ends an invocation's loops after 65,535 rounds in all.
constexpr int64_t kMostTerms = 8192;
constexpr int64_t kFewestTiledRows = 5;

// What the forms of product.glsl share.
struct Grid {
  int64_t planes;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t a_row;
  int64_t a_depth;
  int64_t b_depth;
  // Of a narrow product.
  int64_t lanes = 1;
  // 0 for a product of matrices.
  int64_t taps = 0;
  bool is_transposed = false;
  bool has_packed_filters = false;
  // The planes among which a transposed convolution's taps are shared out.
  int64_t phases = 1;
};

// The program for these sizes, and its tile.
std::pair<Program, int64_t> choose_program(const Launch& launch, const Grid& grid, const Factor& a, const Factor& b,
                                           const cpu::Activation& activation) {
  const Features& device = launch.stream.features();
  const ProductForm form = grid.taps > 0       ? ProductForm::Convolution
                           : b.blocks.bits > 0 ? ProductForm::Blocks
                                               : ProductForm::Matrices;
  const Arithmetic arithmetic = a.data.type() == Int32            ? Arithmetic::Codes
                                : launch.traits.multiplies_halves ? Arithmetic::Halves
                                                                  : Arithmetic::Floats;
  const auto program_of = [&](const Tiling& tiling) {
    Program program{
        tiling.shader,
        {grid.is_transposed, static_cast<uint32_t>(activation.kind), bits_of(activation.alpha),
         bits_of(activation.beta), static_cast<uint32_t>(b.blocks.bits), static_cast<uint32_t>(b.blocks.length)}};
    program.constants.insert(program.constants.end(), tiling.constants.begin(), tiling.constants.end());
    return program;
  };
  const Tiling narrow = narrow_tiling(device, form, arithmetic);
  const std::vector<Tiling> squares = square_tilings(device, form, arithmetic);
  const bool is_narrow = grid.rows < kFewestTiledRows;
  // A convolution's rows are its filters, whose number is fixed.
  const bool rows_vary = form != ProductForm::Convolution;
  if (!launch.traits.has_fixed_sizes) {
    if (rows_vary) launch.stream.precompile(program_of(narrow));
    for (size_t i = 0; i < squares.size() && (rows_vary || !is_narrow); ++i)
      launch.stream.precompile(program_of(squares[i]));
  }
  const Tiling& chosen = is_narrow ? narrow : best_tiling(device, squares, grid.planes, grid.rows, grid.columns);
  return {program_of(chosen), chosen.tile};
}

void dispatch(const Launch& launch, const Grid& grid, const Tensor& out, const Factor& a, const Factor& b,
              const Epilogue& epilogue, FunctionRef<void(Push&)> add_own_sizes) {
  const auto [program, tile] = choose_program(launch, grid, a, b, epilogue.activation);
  const bool is_integer = out.type() == Int32;
  const std::array buffers{out,
                           a.data,
                           b.data,
                           is_integer ? a.zeros : epilogue.scale,
                           is_integer ? b.zeros : epilogue.bias,
                           epilogue.residual};
  const int flags = is_present(epilogue.scale) * kHasScale | is_present(epilogue.bias) * kHasBias |
                    is_present(epilogue.residual) * kHasResidual | a.is_signed * kSignedA | b.is_signed * kSignedB |
                    grid.has_packed_filters * kPackedFilters;
  const int64_t groups = tile == 0 ? divide_up(grid.planes * grid.rows * grid.columns * grid.lanes, kGroupSize)
                                   : grid.planes * divide_up(grid.rows, tile) * divide_up(grid.columns, tile);
  const int64_t taps = std::max<int64_t>(grid.taps, 1);
  if (taps > kMostTerms)
    fail(ErrorCode::LimitExceeded, "a window of {} passes the device's limit of {}", taps, kMostTerms);
  int64_t begin = 0;
  do {
    const int64_t end = std::min(begin + kMostTerms / taps, grid.depth);
    Push push{grid.planes, grid.rows,    grid.columns, grid.depth, begin,          end,
              grid.a_row,  grid.a_depth, grid.b_depth, flags,      a.zeros.size(), b.zeros.size()};
    add_own_sizes(push);
    const int64_t terms = (end - begin) * divide_up(taps, grid.phases) * (is_integer ? 4 : 1) + 8;
    launch.stream.dispatch(program, buffers, push, groups,
                           terms * (tile == 0 ? 8 * (kGroupSize / grid.lanes) : 2 * tile * tile));
    begin = end;
  } while (begin < grid.depth);
}

// Leaves exactly two axes in the batch, or more where the steps allow nothing else. Matrices that follow each other and
// meet the same right factor become rows of one.
void simplify_batch(Product& product) {
  const std::array layouts{&product.a, &product.b, &product.out};
  for (size_t axis = product.batch.size(); axis-- > 0;) {
    const bool is_last = axis + 1 == product.batch.size();
    int64_t& next = is_last ? product.rows : product.batch[axis + 1];
    const bool continues = std::ranges::all_of(layouts, [&](const Layout* layout) {
      return layout->steps[axis] == (is_last && layout == &product.b ? 0 : layout->steps[axis + 1] * next);
    });
    if (!continues && product.batch[axis] != 1) continue;
    next *= product.batch[axis];
    for (Shape* list : {&product.batch, &product.a.steps, &product.b.steps, &product.out.steps}) {
      std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
      list->resize(list->size() - 1);
    }
  }
  while (product.batch.size() < 2) {
    product.batch.insert(product.batch.begin(), 1);
    for (Layout* layout : layouts) layout->steps.insert(layout->steps.begin(), 0);
  }
}

// MatMul, Gemm, and what fuse_matmul makes of them.
std::optional<Kernel> matmul(const Node& node, const Operator& op) {
  const auto run = [spec = spec_of<MatMulSpec>(op), is_gemm = node.op == "Gemm"](const Launch& launch) {
    auto planned = dense_product(launch.shape(0), launch.shape(1), spec.transpose_a, spec.transpose_b);
    planned.first.factor = spec.alpha;
    launch.io.count_flops(2 * element_count(planned.second) * planned.first.depth);
    const auto compute = [&](const Epilogue& epilogue) {
      return multiply(launch, planned.first, {launch.input(0)}, {launch.input(1)}, planned.second, epilogue);
    };
    if (!is_gemm) return run_with_epilogue(launch, planned.second, spec.activation, compute);
    Formula f(launch.stream);
    const Term sums = f(compute({}));
    const bool adds = launch.io.has_input(2) && spec.beta != 0;
    launch.set_output(f.evaluate(adds ? f(kMultiplyAdd, {f(launch.input(2)), f.constant(spec.beta), sums}) : sums));
  };
  return for_floats(node, {.run = run, .has_half_form = true});
}

Shape conv_sums(const Launch& launch, const ConvGeometry& geometry) {
  return to_shape(geometry.output_shape(to_dims(launch.shape(0)), to_dims(launch.shape(1))));
}

std::optional<Kernel> conv(const Node& node, const Operator& op) {
  const auto& spec = spec_of<ConvolutionSpec>(op);
  if (spec.channels_last || !has_modest_window(node)) return std::nullopt;
  const auto run = [spec](const Launch& launch) {
    run_with_epilogue(launch, conv_sums(launch, spec.geometry), spec.activation, [&](const Epilogue& epilogue) {
      return convolve(launch, spec.geometry, {launch.input(0)}, {launch.input(1)}, epilogue);
    });
  };
  const bool packs = !node.op.ends_with("Transpose");
  return for_floats(node, {run, {}, packs ? std::vector{1} : std::vector<int>(), "taps", pack_filters, true});
}

}  // namespace

std::pair<Product, Shape> dense_product(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b) {
  const Shape left = a.size() > 1 ? a : transpose_a ? Shape{a[0], 1} : Shape{1, a[0]};
  const Shape right = b.size() > 1 ? b : transpose_b ? Shape{1, b[0]} : Shape{b[0], 1};
  Product product{to_shape(broadcast(Dims(left.begin(), left.end() - 2), Dims(right.begin(), right.end() - 2))),
                  left.end()[transpose_a ? -1 : -2], right.end()[transpose_b ? -2 : -1],
                  left.end()[transpose_a ? -2 : -1]};
  const auto lay_out = [&](const Shape& shape, bool transposed) {
    Shape steps = broadcast_strides(shape, product.batch.size() + 2);
    steps.end()[transposed ? -1 : -2] = shape.back();
    steps.end()[transposed ? -2 : -1] = 1;
    return Layout{steps};
  };
  Shape result = product.batch;
  result.push_back(product.rows);
  result.push_back(product.columns);
  product.a = lay_out(left, transpose_a);
  product.b = lay_out(right, transpose_b);
  product.out = lay_out(result, false);
  return {product, to_shape(MatrixProduct(transpose_a, transpose_b, 1).shape(to_dims(a), to_dims(b)))};
}

// A residual that is broadcast is added afterwards.
void run_with_epilogue(const Launch& launch, const Shape& sums, const cpu::Activation& activation,
                       FunctionRef<Tensor(const Epilogue&)> compute) {
  Epilogue epilogue{launch.input(FusedEpilogue::kScale), launch.input(FusedEpilogue::kBias),
                    launch.input(FusedEpilogue::kResidual), activation};
  if (!is_present(epilogue.residual) || epilogue.residual.shape() == sums) {
    return launch.set_output(compute(epilogue));
  }
  Formula f(launch.stream);
  launch.set_output(f.evaluate(
      f.activate(activation, f.maybe(kAdd, f(compute({epilogue.scale, epilogue.bias})), epilogue.residual))));
}

Tensor multiply(const Launch& launch, Product product, const Factor& a, const Factor& b, const Shape& shape,
                const Epilogue& epilogue) {
  Tensor out = launch.stream.allocate(a.data.type(), shape);
  simplify_batch(product);
  const size_t leading = product.batch.size() - 2;
  const int64_t inner = product.batch.back();
  const int64_t b_depth = product.b.steps.end()[-2];
  const int64_t lanes = narrow_lanes(launch.stream.features(), product.depth, b_depth == 1);
  const Grid grid{product.batch[leading] * inner, product.rows,           product.columns, product.depth,
                  product.a.steps.end()[-2],      product.a.steps.back(), b_depth,         lanes};
  for (int64_t index = 0; index < element_count({product.batch.begin(), product.batch.end() - 2}); ++index) {
    dispatch(launch, grid, out, a, b, epilogue, [&](Push& push) {
      push.add_bits(bits_of(product.factor));
      push.add({product.b.steps.back(), product.out.steps.end()[-2], product.out.steps.back(), inner}, 4);
      for (const Layout* layout : {&product.a, &product.b, &product.out}) {
        int64_t first = layout->first;
        for (int64_t axis = std::ssize(product.batch) - 3, rest = index; axis >= 0; rest /= product.batch[axis--])
          first += rest % product.batch[axis] * layout->steps[axis];
        push.add({first, layout->steps[leading], layout->steps[leading + 1]}, 3);
      }
      push.add({lanes, b.blocks.has_own_zeros}, 2);
    });
  }
  return out;
}

Tensor convolve(const Launch& launch, const ConvGeometry& geometry, const Factor& input, const Factor& weights,
                const Epilogue& epilogue) {
  const Shape shape = conv_sums(launch, geometry);
  const cpu::ConvSpec spec = geometry.spec(launch.shape(1));
  const cpu::ConvShape sizes = geometry.sizes(launch.shape(0), launch.shape(1), shape);
  launch.io.count_flops(geometry.flops(launch.shape(0), launch.shape(1), shape));
  const int64_t channels = spec.in_channels / spec.groups;
  Grid grid{.rows = spec.out_channels / spec.groups,
            .columns = 1,
            .depth = input.data.type() == Int32 ? (channels + 3) / 4 : channels,
            .b_depth = as_planes(launch.shape(0))[2],
            .taps = as_planes(launch.shape(1))[2],
            .is_transposed = spec.transposed};
  for (size_t axis = 0; axis < sizes.output.size(); ++axis) {
    const int64_t phases = spec.transposed ? std::min(spec.strides[axis], sizes.output[axis]) : 1;
    grid.phases *= phases;
    grid.columns *= (sizes.output[axis] + phases - 1) / phases;
  }
  grid.planes = sizes.batch * spec.groups * grid.phases;
  grid.a_row = spec.transposed ? grid.taps : grid.depth * grid.taps;
  grid.a_depth = spec.transposed ? grid.rows * grid.taps : grid.taps;
  grid.has_packed_filters = launch.is_constant(1) && !spec.transposed;
  if (grid.has_packed_filters) std::tie(grid.a_row, grid.a_depth) = std::pair(1, spec.out_channels);
  Tensor out = launch.stream.allocate(input.data.type(), shape);
  dispatch(launch, grid, out, weights, input, epilogue, [&](Push& push) {
    push.add({spec.groups}, 1).add(sizes.input).add(sizes.output);
    push.add(spec.kernel).add(spec.strides).add(spec.dilations).add(sizes.pads);
  });
  return out;
}

Tensor pack_filters(const Tensor& weights) {
  // The shape rule refuses these in a run.
  if (weights.rank() < 3 || bit_width(weights.type()) != 32) return weights;
  const Shape sizes = as_planes(weights.shape());
  Tensor packed(weights.type(), {sizes[2], sizes[1], sizes[0]});
  auto* next = static_cast<char*>(packed.raw_data());
  for (int64_t line = 0; line < sizes[2] * sizes[1]; ++line) {
    const char* first =
        static_cast<const char*>(weights.raw_data()) + 4 * (line % sizes[1] * sizes[2] + line / sizes[1]);
    for (int64_t filter = 0; filter < sizes[0]; ++filter, next += 4)
      std::memcpy(next, first + 4 * filter * sizes[1] * sizes[2], 4);
  }
  return packed;
}

bool has_modest_window(const Node& conv) {
  const std::optional<Dims>& shape = conv.input(1)->facts.shape;
  return !shape || shape->size() < 3 || !all_numbers(*shape) || as_planes(to_shape(*shape))[2] <= kMostTerms;
}

void add_product_kernels(KernelTable& table) {
  table["MatMul"] = table["Gemm"] = table["whimbrel.MatMul"] = matmul;
  table["Conv"] = table["ConvTranspose"] = table["whimbrel.Conv"] = table["whimbrel.ConvTranspose"] = conv;
}

}  // namespace whimbrel::vulkan
