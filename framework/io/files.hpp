#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "pairgrad/framework/kernels/shape.hpp"

// Errors here give the cause; those of `replace_file` name the file too.
namespace pairgrad {

/// The whole of a regular file. Throws, before reading, if it has more than `most_bytes`.
std::string read_file(const std::filesystem::path& path, Index most_bytes);

/// Writes beside `path`, flushes to disk and renames, so that a crash or a full disk leaves the old file whole.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

/// The ending of a file that `replace_file` has not yet renamed.
constexpr std::string_view partial_file_ending = ".pairgrad-partial";

}  // namespace pairgrad
