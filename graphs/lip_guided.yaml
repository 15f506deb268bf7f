# A separator conditioned on the lips in every frame, fitted to one speaker's studio video.
avflow: 2
params:
  talkers: null # a directory of other speakers' speech to train against
  noise: null # a directory of noise recordings
corpora:
  talkers: $talkers
  noise: $noise
steps:
  lips: {map: lips.track, in: {video: corpus.video}}
  separator:
    fit: neural.lip_guided
    split: train
    in:
      audio: corpus.audio
      mouth: lips:mouth
      confidence: lips:confidence
      talkers: {all: talkers.audio, split: train}
      noise: {all: noise.audio, split: train}
    with: {start: lip_guided.model}
  noisy: {map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: 0}}
  enhanced: {apply: separator, in: {audio: noisy, mouth: lips:mouth, confidence: lips:confidence}}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: noisy, split: test, first: 2}
  - {step: enhanced, split: test, first: 2}
serve:
  in: {noisy: audio, corpus.video: video}
  enhance: enhanced
