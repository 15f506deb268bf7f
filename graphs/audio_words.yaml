# Words from audio alone, clean and against a second talker.
avflow: 2
params:
  models: hmm.words
  grammar: null
  lm: null
  lexicon: null
  by: speaker
  cue: colour
  front_end: none
  separator: lip_guided.model
sweep:
  ratio: [clean, 6, 3, 0, -3, -6, -9]
steps:
  base:
    include: parts/word_models.yaml
    with: {models: $models, grammar: $grammar, lm: $lm, lexicon: $lexicon, by: $by}
  task:
    include: parts/two_talkers.yaml
    in: {said: base.said, lips: base.lips, models: base.models}
    with: {ratio: $ratio, cue: $cue, front_end: $front_end, separator: $separator}
  words: {map: hmm.decode, in: {scores: task.scores, topology: base.models:topology, lm: base.lm, cue: task.cue}}
  score: {map: metrics.word_accuracy, in: {estimate: words, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score, pairing: task.masker:pairing}}
outputs:
  - table
  - {step: score, split: test}
serve:
  in: {task.noisy: audio, corpus.video: video, task.cue: corpus.colour}
  recognize: words
