# The enhancer, fitted to one speaker from their clean video. It needs no transcripts.
avflow: 2
params:
  talkers: null # a directory of other speakers' speech to train against
  noise: null # a directory of noise recordings
  training_steps: null # for each of the two networks
corpora:
  talkers: $talkers
  noise: $noise
steps:
  faces: {map: lips.faces, in: {video: corpus.video}}
  denoiser:
    fit: neural.denoiser
    split: train
    in: &sounds
      audio: corpus.audio
      talkers: {all: talkers.audio, split: train}
      noise: {all: noise.audio, split: train}
    with: &personal {start: general_enhancer.model, steps: $training_steps}
  splitter: {fit: neural.splitter, split: train, in: *sounds, with: *personal}
  selector:
    fit: sync.select
    split: train
    in: {audio: corpus.audio, cue: clean.cue}
    with: {start: general_enhancer.model}
  noisy: {map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: 0}}
  clean:
    include: parts/choosing.yaml
    in: {noisy: noisy, faces: faces, denoiser: denoiser, splitter: splitter, selector: selector}
  score: {map: metrics.quality, in: {estimate: clean.enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: noisy, split: test, first: 2}
  - {step: clean.enhanced, split: test, first: 2}
serve:
  in: {noisy: audio, corpus.video: video}
  enhance: clean.enhanced
