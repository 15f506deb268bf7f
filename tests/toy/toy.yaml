avflow: 1
steps:
  number: {map: source.read, in: {file: corpus.file}}
  scaled: {map: maths.scale, in: {value: number}}
  total: {reduce: sums.total, in: {values: scaled}}
outputs: [total]
