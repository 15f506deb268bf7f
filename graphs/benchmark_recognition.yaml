# Whisper's word errors after each system of `benchmark_enhancement`, against the corpus's text.
avflow: 2
params:
  systems: []
  split: test
  model: openai/whisper-small
  language: en
  normalizer: english # or basic, for other languages
sweep:
  system: [unprocessed, avflow, {values: $systems}]
steps:
  enhanced: {include: benchmark_enhancement.yaml, with: {system: $system}}
  hypothesis: {map: whisper.text, in: {audio: enhanced.estimate}, with: {model: $model, language: $language}}
  score:
    map: metrics.word_errors
    in: &texts {estimate: hypothesis, reference: corpus.text}
    with: {normalizer: $normalizer}
  table: {reduce: report.mean, split: $split, in: {values: score}}
  errors: {reduce: metrics.frequent_word_errors, split: $split, in: *texts, with: {normalizer: $normalizer}}
outputs:
  - table
  - errors
  - {step: score, split: $split}
