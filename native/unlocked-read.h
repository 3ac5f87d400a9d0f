#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>

// A direct read that does not hold the file's lock while the disk works. Returns a count or a negated errno, or
// nothing where the kernel will not read that way.
std::optional<int64_t> UnlockedRead(int fd, uint8_t* data, size_t bytes, off_t position);
