avflow: 2
steps:
  number: {map: job.read, in: {file: corpus.file}}
  doubled: {map: job.double, in: {value: number}}
  added: {map: job.add_three, in: {value: doubled}}
  total: {reduce: job.total, in: {values: added}}
outputs: [total]
