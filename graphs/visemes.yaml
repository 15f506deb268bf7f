# Continuous viseme recognition from the lips: section 2 of Benhaim, Sahbi and Vitte.
avflow: 2
params:
  viseme_map: null # a file of "VISEME phone phone ..." lines; by default Jeffers's
  scorer: unary.network # the paper's is unary.svm
  by: speaker # or null, for one model of everyone
  transcriber: null # for a corpus with no transcripts; by default, openai/whisper-small
inputs:
  video: corpus.video
steps:
  lips: {map: lips.track, in: {video: video}}
  heard: {map: whisper.text, in: {audio: corpus.audio}, with: {model: $transcriber, language: en}}
  phones:
    map: align.sphinx
    in:
      audio: corpus.audio
      words: corpus.alignment
      text: {column: corpus.text, unless: corpus.alignment, otherwise: heard}
  truth: {map: visemes.from_phones, in: {phones: phones}, with: {table: $viseme_map}}
  features:
    map: features.dct
    by: $by # for a replacement that is trainable, as `labels` is
    in: &mouth {mouth: lips:mouth, points: lips:points, confidence: lips:confidence, labels: truth}
  unary:
    fit: $scorer
    split: train
    by: $by
    in: {features: features, confidence: lips:confidence, labels: truth}
  scores: {apply: unary, in: {features: features, confidence: lips:confidence}}
  change: {map: features.hog_hof_change, by: $by, in: *mouth}
  boundary:
    fit: boundary.svm
    split: train
    by: $by
    in: {features: change, labels: truth}
  boundaries: {apply: boundary, in: {features: change}}
  lm: {fit: lm.bigram, split: train, in: {labels: truth}, with: {table: $viseme_map}}
  bigram: {apply: lm}
  decode:
    map: decoder.chain
    by: $by
    in: {scores: scores, boundaries: boundaries, lm: bigram, confidence: lips:confidence, labels: truth}
  score: {map: metrics.label_accuracy, in: {estimate: decode:labels, reference: truth}}
  accuracy: {reduce: report.mean, split: test, in: {values: score}}
  confusions: {reduce: report.confusions, split: test, in: {estimate: decode:labels, reference: truth}}
  timeline: {map: report.timeline, in: {mouth: lips:mouth, reference: truth, estimate: decode:labels}}
outputs:
  - accuracy
  - confusions
  - {step: score, split: test}
  - {step: timeline, split: test, first: 2}
serve:
  in: {corpus.video: video}
  recognize: decode
