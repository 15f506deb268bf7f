# A control: with the letter and the digit blanked, their accuracy shows what the other words predict.
avflow: 2
params: {by: speaker}
sweep:
  stream: [audio, video]
steps:
  base: {include: parts/word_models.yaml, with: {by: $by}}
  sound: {map: words.blank_sound, in: {audio: corpus.audio, words: base.said}}
  mfcc: {map: frontend.mfcc, in: {audio: sound}}
  picture: {map: words.blank_picture, in: {mouth: base.lips:mouth, words: base.said}}
  features: {map: features.dct, in: {mouth: picture}}
  projected: {apply: base.projection, in: {features: features}}
  visual: {map: frontend.on_clock, in: {features: projected}, with: {deltas: 0}}
  scores:
    switch: $stream
    cases:
      audio: {apply: base.models, in: {features: mfcc}}
      video: {apply: base.lip_models, in: {features: visual}}
  words:
    map: hmm.decode
    in: {scores: scores, topology: base.models:topology}
    with: {continuous: false, max_mismatch: null} # the control needs a guess for every clip
  score: {map: metrics.word_accuracy, in: {estimate: words, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs: [table]
