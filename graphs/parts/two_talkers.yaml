# The two-talker task of the Pascal challenge. It needs the steps `said`, `lips` and `models`.
avflow: 2
params:
  ratio: 0 # of target to masker, in dB
  cue: none # or colour: the recognizer is told the target's colour, which the masker never shares
  front_end: none # or separator: the lip-guided separator enhances the audio first
  separator: ../lip_guided.model # or a model from `avflow fit lip_guided`
steps:
  masker:
    map: mix.masker
    in:
      audio: corpus.audio
      words: said
      others: {all: corpus.audio, split: same}
      transcripts: {all: said, split: same}
      speaker: corpus.speaker
      gender: corpus.gender
  noisy: {map: mix.add, in: {audio: corpus.audio, noise: masker:audio}, with: {snr_db: $ratio}}
  heard:
    switch: $front_end
    in: {audio: noisy, mouth: lips:mouth, confidence: lips:confidence}
    cases:
      none: {map: enhance.unprocessed}
      separator: {map: neural.stored, with: {model: $separator}}
  cue:
    switch: $cue
    map: words.cue
    in: {words: said}
    cases: {none: {}, colour: {with: {position: 2}}}
  mfcc: {map: frontend.mfcc, in: {audio: heard}}
  scores: {apply: models, in: {features: mfcc}}
