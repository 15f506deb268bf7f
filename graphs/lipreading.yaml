# Words from the lips alone. The audio is used only in training, to align the states.
avflow: 2
params: {models: hmm.words, grammar: null, lm: null, lexicon: null, by: speaker}
steps:
  base:
    include: parts/word_models.yaml
    with: {models: $models, grammar: $grammar, lm: $lm, lexicon: $lexicon, by: $by}
  words: {map: hmm.decode, in: {scores: base.lip_scores, topology: base.models:topology, lm: base.lm}}
  score: {map: metrics.word_accuracy, in: {estimate: words, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score}}
  timeline: {map: report.timeline, in: {mouth: base.lips:mouth, reference: base.said, estimate: words}}
outputs:
  - table
  - {step: score, split: test}
  - {step: words, split: test}
  - {step: timeline, split: test, first: 2}
serve:
  in: {corpus.video: video}
  recognize: words
