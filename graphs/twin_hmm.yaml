# Twin-HMM enhancement: recognize from audio and lips, and filter with the states' clean spectra.
avflow: 2
params: {grammar: null, lexicon: null, by: speaker}
sweep:
  snr: [0, 5, 10]
steps:
  base: {include: parts/word_models.yaml, with: {grammar: $grammar, lexicon: $lexicon, by: $by}}
  spectra: {fit: twin.spectra, split: train, by: $by, in: {audio: corpus.audio, labels: base.states}}
  noisy: {map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: $snr}}
  mfcc: {map: frontend.mfcc, in: {audio: noisy}}
  scores: {apply: base.models, in: {features: mfcc}}
  states:
    map: streams.posteriors
    in: {audio: scores, video: base.lip_scores, topology: base.models:topology}
    with: {weight: 0.02}
  enhanced: {apply: spectra, in: {audio: noisy, states: states}}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: noisy, split: test, first: 2}
  - {step: enhanced, split: test, first: 2}
serve:
  in: {noisy: audio, corpus.video: video}
  enhance: enhanced
