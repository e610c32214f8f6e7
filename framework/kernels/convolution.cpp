#include "convolution.hpp"

#include <cstring>
#include <tuple>

#include "../runtime/threads.hpp"
#include "matmul.hpp"
#include "reduce.hpp"

namespace pairgrad::kernels {
namespace {

constexpr Index pixels_per_piece = 192;

// What a run of pixels reads, as the rows of a matrix.
Array patches(const Array& images, const Window& window, Index first, Index count) {
  const Index height = images.shape[1];
  const Index width = images.shape[2];
  const Index bytes = images.shape[3] * size_of(images.dtype);
  Array out = empty({count, window.rows * window.columns * images.shape[3]}, images.dtype);
  std::byte* to = out.memory.get();
  for (Index pixel = first, column = first % width, row = first / width % height; pixel < first + count; ++pixel) {
    const Index x = column - window.left;
    const Index y = row - window.top;
    if (++column == width) std::tie(column, row) = std::pair{0, (row + 1) % height};
    const Index run = window.dilation == 1 && x >= 0 && x + window.columns <= width ? window.columns : 1;
    for (Index dy = 0; dy < window.rows * window.dilation; dy += window.dilation) {
      for (Index dx = 0; dx < window.columns * window.dilation; dx += run * window.dilation, to += run * bytes) {
        if (y + dy < 0 || y + dy >= height || x + dx < 0 || x + dx >= width) {
          std::memset(to, 0, run * bytes);
        } else {
          const Index source = pixel + (dy - window.top) * width + dx - window.left;
          std::memcpy(to, images.memory.get() + source * bytes, run * bytes);
        }
      }
    }
  }
  return out;
}

Array by_pixel(const Array& x) { return reshape(x, {x.shape.before(-1).elements(), x.shape[-1]}); }

}  // namespace

Array convolve(const Array& images, const Array& weights, const Array& bias, const Window& window) {
  Array out = empty(images.shape.before(-1) + weights.shape.from(-1), images.dtype);
  const Array matrix = by_pixel(contiguous(weights));
  PackedFactor packed;
  parallel_pieces(images.shape.before(-1).elements(), pixels_per_piece, [&](Index first, Index end) {
    packed.multiply_into(slice(by_pixel(out), 0, first, end - first), patches(images, window, first, end - first),
                         matrix, bias);
  });
  return out;
}

Array correlate(const Array& images, const Array& grad, const Window& window) {
  const Shape shape{window.rows, window.columns, images.shape[3], grad.shape[3]};
  const Index pixels = images.shape.before(-1).elements();
  const Index share = std::max(pixels_per_piece, divide_up(pixels, 4 * free_threads()));
  const Array partial = zeros(Shape{divide_up(pixels, share)} + shape, images.dtype);
  parallel_pieces(pixels, share, [&](Index start, Index end) {
    const Array total = by_pixel(slice(partial, 0, start / share, 1));
    for (Index first = start; first < end; first += pixels_per_piece) {
      const Index count = std::min(pixels_per_piece, end - first);
      matmul_into(total, transpose(patches(images, window, first, count)), slice(by_pixel(grad), 0, first, count),
                  total);
    }
  });
  return reshape(sum(partial, {0}), shape);
}

}  // namespace pairgrad::kernels
