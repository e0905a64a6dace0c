#include <ATen/Parallel.h>
#include <ATen/native/Pool.h>
#include <netfold/deploy/detail/integer/kernels.h>

namespace netfold::detail::flat {
namespace {

/// Elements that are worth a thread of their own.
constexpr int64_t kGrain = 8192;

int64_t rows_worth_a_thread(int64_t row_elements) {
  return 1 + kGrain / std::max<int64_t>(row_elements, 1);
}

at::Tensor as_dense(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() ? tensor : tensor.clone();
}

at::Tensor as_channels_last(Workspace& workspace, const at::Tensor& images) {
  return is_channels_last(images)
             ? images
             : workspace.empty_channels_last(images.sizes(), at::kByte).copy_(images);
}

const uint8_t* bytes_of(const at::Tensor& tensor) { return tensor.const_data_ptr<uint8_t>(); }

/// One row of pixels along the last dimension.
void arrange_row(const uint8_t* from, const at::Tensor& images, const Arrangement& wanted,
                 uint8_t* to) {
  const int64_t channels = images.size(1);
  const int64_t width = images.size(-1);
  const int64_t channel_stride = images.stride(1);
  const int64_t pixel_stride = images.stride(-1);
  const int64_t copies = wanted.copies;
  const int64_t pixel_bytes = wanted.channels;
  if (pixel_bytes == channels && channel_stride == 1 && pixel_stride == channels) {
    std::memcpy(to, from, width * channels);
  } else if (channels == 3 && pixel_bytes == 4 && pixel_stride == 1) {
    interleave_planes(from, channel_stride, width, to);
  } else if (copies == 2 && pixel_bytes == 2 * channels && channel_stride == 1 &&
             pixel_stride == channels) {
    repeat_twice(from, width * channels, to);
  } else {
    for (int64_t pixel = 0; pixel < width; ++pixel, from += pixel_stride, to += pixel_bytes) {
      for (int64_t copy = 0; copy < copies; ++copy) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          to[channel * copies + copy] = from[channel * channel_stride];
        }
      }
    }
  }
}

}  // namespace

at::Tensor quantize(Workspace& workspace, const at::Tensor& floats, const at::Tensor& divisors,
                    const ByteGrid& grid) {
  const at::Tensor input = divisors.defined() ? floats.contiguous() : as_dense(floats);
  const at::Tensor output = workspace.empty_like(input, at::kByte);
  const float* from = input.const_data_ptr<float>();
  uint8_t* to = output.mutable_data_ptr<uint8_t>();
  const int64_t width = divisors.defined() ? divisors.numel() : 1;
  std::atomic<bool> numbers = true;
  at::parallel_for(
      0, input.numel() / width, rows_worth_a_thread(width), [&](int64_t begin, int64_t end) {
        const float* by = divisors.defined() ? divisors.const_data_ptr<float>() : nullptr;
        const int64_t count = by != nullptr ? width : end - begin;
        for (int64_t start = begin * width; start < end * width; start += count) {
          if (!quantize_span(from + start, by, count, grid, to + start)) {
            numbers = false;
          }
        }
      });
  return numbers ? output : at::Tensor();
}

at::Tensor dequantize(Workspace& workspace, const at::Tensor& bytes, const ByteGrid& grid) {
  const at::Tensor input = as_dense(bytes);
  at::Tensor output = workspace.empty_like(input, at::kFloat);
  const uint8_t* from = bytes_of(input);
  float* to = output.mutable_data_ptr<float>();
  at::parallel_for(0, input.numel(), kGrain, [&](int64_t begin, int64_t end) {
    dequantize_span(from + begin, end - begin, grid, to + begin);
  });
  return output;
}

at::Tensor add(Workspace& workspace, Quantized a, Quantized b, const ByteGrid& grid) {
  TORCH_CHECK(a.bytes.sizes() == b.bytes.sizes(), "the two terms differ in shape");
  const at::Tensor left = as_dense(a.bytes);
  const at::Tensor right = b.bytes.strides() == left.strides()
                               ? b.bytes
                               : workspace.empty_like(left, at::kByte).copy_(b.bytes);
  at::Tensor output = workspace.empty_like(left, at::kByte);
  uint8_t* to = output.mutable_data_ptr<uint8_t>();
  at::parallel_for(0, left.numel(), kGrain, [&](int64_t begin, int64_t end) {
    add_spans(bytes_of(left) + begin, a.grid, bytes_of(right) + begin, b.grid, end - begin, grid,
              to + begin);
  });
  return output;
}

at::Tensor gate(Workspace& workspace, Quantized images, Quantized gates, const ByteGrid& grid) {
  const at::Tensor input = as_channels_last(workspace, images.bytes);
  const at::Tensor factors = gates.bytes.contiguous();
  const int64_t channels = input.size(1);
  const int64_t height = input.size(2);
  const int64_t row = input.size(3) * channels;
  TORCH_CHECK(factors.numel() == input.size(0) * channels, "the gates do not suit the images");
  at::Tensor output = workspace.empty_like(input, at::kByte);
  uint8_t* to = output.mutable_data_ptr<uint8_t>();
  at::parallel_for(0, input.size(0) * height, rows_worth_a_thread(row),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t index = begin; index < end; ++index) {
                       multiply_rows(bytes_of(input) + index * row, images.grid,
                                     bytes_of(factors) + index / height * channels, gates.grid,
                                     input.size(3), channels, grid, to + index * row);
                     }
                   });
  return output;
}

at::Tensor max_pool(Workspace& workspace, const at::Tensor& images, const Pooling& pooling) {
  const at::Tensor input = as_channels_last(workspace, images);
  const int64_t channels = input.size(1);
  const std::array extent{input.size(2), input.size(3)};
  const auto pooled = [&](size_t axis) {
    return at::native::pooling_output_shape<int64_t>(extent[axis], pooling.kernel[axis],
                                                     pooling.padding[axis], pooling.stride[axis], 1,
                                                     pooling.ceil_mode);
  };
  // The first position and the count of those that lie inside the image.
  const auto covered = [&](size_t axis, int64_t position) {
    const int64_t start = position * pooling.stride[axis] - pooling.padding[axis];
    const int64_t first = std::max<int64_t>(start, 0);
    return std::pair(first, std::min(start + pooling.kernel[axis], extent[axis]) - first);
  };
  const int64_t height = pooled(0);
  const int64_t width = pooled(1);
  TORCH_CHECK(height > 0 && width > 0, "the image is smaller than the pool");
  at::Tensor output =
      workspace.empty_channels_last({input.size(0), channels, height, width}, at::kByte);
  const uint8_t* from = bytes_of(input);
  uint8_t* to = output.mutable_data_ptr<uint8_t>();
  const int64_t row_bytes = extent[1] * channels;
  at::parallel_for(
      0, input.size(0) * height, rows_worth_a_thread(row_bytes), [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const auto [top, rows] = covered(0, index % height);
          const uint8_t* first_row = from + (index / height * extent[0] + top) * row_bytes;
          for (int64_t x = 0; x < width; ++x) {
            const auto [left, columns] = covered(1, x);
            window_maximum({first_row + left * channels, rows, columns, row_bytes, channels},
                           channels, to + (index * width + x) * channels);
          }
        }
      });
  return output;
}

at::Tensor global_mean(Workspace& workspace, Quantized images) {
  const at::Tensor input = as_channels_last(workspace, images.bytes);
  const int64_t channels = input.size(1);
  const int64_t pixels = input.size(2) * input.size(3);
  at::Tensor output = workspace.empty({input.size(0), channels}, at::kFloat);
  float* to = output.mutable_data_ptr<float>();
  at::parallel_for(0, output.numel(), rows_worth_a_thread(pixels), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t channel = begin % channels;
      const int64_t count = std::min(end - begin, channels - channel);
      const uint8_t* first = bytes_of(input) + (begin - channel) * pixels + channel;
      window_mean({first, 1, pixels, 0, channels}, count, images.grid, to + begin);
      begin += count;
    }
  });
  return output;
}

at::Tensor arrange(Workspace& workspace, const at::Tensor& images, const Arrangement& wanted) {
  at::DimVector sizes(images.sizes());
  sizes[1] = wanted.channels;
  for (size_t axis = 0; axis < wanted.padding.size(); ++axis) {
    sizes[axis + 2] += 2 * wanted.padding[axis];
  }
  if (images.sizes() == at::IntArrayRef(sizes) && is_channels_last(images)) {
    return images;
  }
  at::Tensor output = workspace.empty_channels_last(sizes, at::kByte);
  const uint8_t* from = bytes_of(images);
  uint8_t* to = output.mutable_data_ptr<uint8_t>();
  const int64_t row_bytes = sizes.back() * wanted.channels;
  const int64_t margin = wanted.padding.back() * wanted.channels;
  at::parallel_for(0, output.numel() / row_bytes, rows_worth_a_thread(row_bytes),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t row = begin; row < end; ++row) {
                       int64_t rest = row;
                       int64_t offset = 0;
                       bool inside = true;
                       for (int64_t axis = images.dim() - 2; axis > 1; rest /= sizes[axis--]) {
                         const int64_t position = rest % sizes[axis] - wanted.padding[axis - 2];
                         inside = inside && position >= 0 && position < images.size(axis);
                         offset += position * images.stride(axis);
                       }
                       uint8_t* start = to + row * row_bytes;
                       std::memset(start, wanted.fill, inside ? margin : row_bytes);
                       if (inside) {
                         arrange_row(from + rest * images.stride(0) + offset, images, wanted,
                                     start + margin);
                         std::memset(start + row_bytes - margin, wanted.fill, margin);
                       }
                     }
                   });
  return output;
}

}  // namespace netfold::detail::flat
