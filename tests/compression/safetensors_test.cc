#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/graph/error.h>
#include <sys/resource.h>
#include <torch/torch.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace netfold {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Safetensors : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  void write_raw(const std::string& header, const std::string& data) const {
    const uint64_t length = header.size();
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof(length));
    file << header << data;
  }

  void expect_refusal(const std::string& cause) const {
    EXPECT_THAT([&] { read_safetensors(path); }, ThrowsMessage<Error>(HasSubstr(cause)));
  }

  void write_one(const at::Tensor& tensor) const { write_safetensors(path, {{{"x", tensor}}, {}}); }

  const fs::path folder = fs::path(::testing::TempDir()) / ("netfold_" + std::to_string(getpid()));
  const fs::path path = folder / "model.safetensors";
};

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

TEST_F(Safetensors, RoundTrip) {
  TensorFile written;
  written.metadata = {{"format", "pt"}, {"note", "\"é\"\n"}};
  written.tensors = {{"transposed", torch::randn({3, 5}).requires_grad_().t()},
                     {"scalar", torch::tensor(7)},
                     {"empty", torch::zeros({0, 4})},
                     {"conjugate", torch::randn({2}, at::kComplexFloat).conj()}};
  for (const auto type : {at::kBool, at::kByte, at::kChar, at::kHalf, at::kBFloat16, at::kDouble}) {
    written.tensors[c10::toString(type)] = torch::arange(3).to(type);
  }
  write_safetensors(path, written);
  const TensorFile read = read_safetensors(path);
  EXPECT_EQ(read.metadata, written.metadata);
  ASSERT_EQ(read.tensors.size(), written.tensors.size());
  for (const auto& [name, tensor] : written.tensors) {
    EXPECT_EQ(read.tensors.at(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(read.tensors.at(name).equal(tensor)) << name;
  }
}

TEST_F(Safetensors, ReadsAFileWrittenByHand) {
  write_raw("{" + entry("b", "", "4,5") + "," + entry("a", "2", "0,4", "I16") + "}  ",
            "\x01\x02\xFF\xFF\x09");
  const TensorFile read = read_safetensors(path);
  EXPECT_TRUE(read.tensors.at("a").equal(torch::tensor({513, -1}, at::kShort)));
  EXPECT_EQ(read.tensors.at("b").item<int>(), 9);
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  write_one(torch::ones({4}));
  for (uintmax_t size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    expect_refusal("truncated");
  }
}

TEST_F(Safetensors, RefusesMalformedHeaders) {
  const std::pair<std::string, std::string> cases[] = {
      {entry("a", "3", "0,3") + "," + entry("b", "2", "2,4"), "overlaps"},
      {entry("a", "1", "0,1") + "," + entry("b", "2", "2,4"), "gap"},
      {entry("a", "2", "0,2") + "," + entry("a", "2", "2,4"), "twice"},
      {entry("a", "2", "0,2"), "belong to no tensor"},
      {entry("a", "1000000000000", "0,1000000000000"), "truncated"},
      {entry("a", "4294967296,4294967296", "0,0"), "overflows"},
      {entry("a", "0,4294967296,4294967296", "0,0"), "overflows"},
      {entry("a", "5", "0,4"), "needs 5 bytes"},
      {entry("a", "-4", "0,4"), "-4 in its shape"},
      {entry("a", "4", "4,0"), "not a start and an end"},
      {entry("a", "4", "0,4", "F7"), "unsupported dtype"},
      {entry("a", "4", "0,4", "BOOL"), "other than 0 and 1"},
      {R"("a": 1)", "no dtype"},
      {R"("__metadata__": {"epoch": 1})", "not a string"},
      {"oops", "line 1"}};
  for (const auto& [members, cause] : cases) {
    write_raw("{" + members + "}", "abcd");
    expect_refusal(cause);
  }
  std::ofstream(path) << "This is plain text.";
  expect_refusal("no safetensors file");
  fs::remove(path);
  expect_refusal("No such file");
  EXPECT_THROW(read_safetensors(folder), Error);
}

TEST_F(Safetensors, AFailedWriteLeavesTheEarlierFileAndNothingElse) {
  write_one(torch::ones({2}));
  EXPECT_THROW(write_one(torch::empty({2}, at::kMeta)), Error);
  EXPECT_THROW(write_safetensors(path, {{}, {{"key", "\xFF"}}}), Error);
  EXPECT_THROW(write_safetensors(folder / "absent" / "model", {}), Error);

  // A limit on file size stands in for a full disk.
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &original), 0);
  const rlimit small{.rlim_cur = 1 << 20, .rlim_max = original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_THROW(write_one(torch::zeros({1 << 20})), Error);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &original), 0);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(read_safetensors(path).tensors.at("x").equal(torch::ones({2})));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Safetensors, ReplacingFollowsLinksAndKeepsPermissions) {
  const fs::perms permissions = fs::perms::owner_all | fs::perms::group_read;
  write_one(torch::ones({2}));
  fs::permissions(path, permissions);
  fs::create_symlink(path, folder / "latest");
  write_safetensors(folder / "latest", {});
  EXPECT_TRUE(read_safetensors(path).tensors.empty());
  EXPECT_EQ(fs::status(path).permissions(), permissions);
}

}  // namespace
}  // namespace netfold
