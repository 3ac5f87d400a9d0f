{
  "targets": [
    {
      "target_name": "direct_backup",
      "sources": [
        "native/addon.cc",
        "native/checksum-bindings.cc",
        "native/columns.cc",
        "native/crc32c.cc",
        "native/direct-io.cc",
        "native/extended-attributes.cc",
        "native/file-lock.cc",
        "native/fuse.cc",
        "native/hash.cc",
        "native/io-file.cc",
        "native/io-pool.cc",
        "native/memory.cc",
        "native/page-checksum.cc",
        "native/page-decoder.cc",
        "native/page-encoder.cc",
        "native/scheduling.cc",
        "native/sockets.cc",
        "native/transform-bindings.cc",
        "native/transpose.cc",
        "native/unlocked-read.cc"
      ],
      "include_dirs": [
        "<!(node -p \"require('node-addon-api').include_dir\")",
        "<!(node -p \"path.relative('.', path.dirname(require.resolve('xxhash-addon/xxHash/xxhash.h')))\")"
      ],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags!": ["-fno-exceptions"],
      "cflags_cc!": ["-fno-exceptions"],
      "cflags_cc": ["-std=gnu++17", "-O3", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wno-psabi"]
    }
  ]
}
