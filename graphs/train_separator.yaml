# Trains a node of the stage `separator` on clean speech, validates it on dev, and scores it on
# mixtures of the test split. docs/lightning.md shows how a LightningModule becomes such a node.
avflow: 2
params:
  separator: enhance.log_mmse # the node; this default is a baseline that needs no training
  noise: null # a directory of noise recordings, with train and test splits; otherwise white noise
  talkers: null # a directory of other speakers' speech, likewise
  test_snr_db: 5
corpora: {noise: $noise, talkers: $talkers}
sweep:
  condition: [white, {value: noise, if: $noise}, {value: talker, if: $talkers}]
  system: [unprocessed, trained]
steps:
  lips: {map: lips.track, in: {video: corpus.video}}
  model:
    fit: $separator
    split: train
    in:
      audio: corpus.audio
      mouth: lips:mouth
      dev_audio: {all: corpus.audio, split: dev}
      dev_mouth: {all: "lips:mouth", split: dev}
      noise: {all: noise.audio, split: train}
      talkers: {all: talkers.audio, split: train}
  noisy:
    switch: $condition
    map: mix.recordings
    in: {audio: corpus.audio}
    with: {snr_db: $test_snr_db}
    cases:
      white: {map: mix.white_noise}
      noise: {in: {others: {all: noise.audio, split: test}}}
      talker: {in: {others: {all: talkers.audio, split: test}}}
  enhanced:
    switch: $system
    in: {audio: noisy}
    cases:
      unprocessed: {map: enhance.unprocessed}
      trained: {apply: model, in: {mouth: lips:mouth}}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: enhanced, split: test, first: 1}
  - {step: score, split: test}
serve:
  in: {noisy: audio, corpus.video: video}
  with: {system: trained}
  enhance: enhanced
