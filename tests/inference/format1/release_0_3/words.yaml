# Word errors of the column `a`, or of `b` with --set.
avflow: 1  # The format version.
steps:
  reference: {map: words.transcript, in: {text: corpus.text}}
  hypothesis: {map: words.transcript, in: {text: corpus.a}}
  score: {map: metrics.word_accuracy, in: {estimate: hypothesis, reference: reference}}
  table: {reduce: report.mean, in: {values: score}}
outputs: [score, table]
