avflow: 2
params: {size: 1000}
steps:
  array: {map: arrays.fill, in: {file: corpus.file}, with: {size_bytes: $size}}
outputs: [array]
