# How much speech `avflow enhance` removes, in scenes where every voice should be kept.
avflow: 2
params:
  separator: null # a model from `avflow fit enhancer`; by default the general one
  noise: null # a directory of recordings, to use beside white noise
corpora: {noise: $noise}
sweep:
  kind: [plain, late, cutaway, question, turns, duet]
  background: [{value: recorded, if: $noise}, white]
steps:
  faces: {map: lips.faces, in: {video: corpus.video}}
  scene:
    map: mix.scene
    in:
      audio: corpus.audio
      faces: faces
      others: {all: corpus.audio, split: test}
      other_faces: {all: faces, split: test}
    with: {kind: $kind}
  noisy:
    switch: $background
    in: {audio: scene:speech}
    with: {snr_db: 15}
    cases:
      recorded: {map: mix.recordings, in: {others: {all: noise.audio, split: test}}}
      white: {map: mix.white_noise}
  enhanced: {map: neural.stored, in: {audio: noisy, faces: scene:faces}, with: {model: $separator}}
  score: {map: metrics.harm, in: {estimate: enhanced, reference: scene:speech, noisy: noisy}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: score, split: test}
