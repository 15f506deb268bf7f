# From a mixture to its fragments. It needs the steps `noisy` and `states`.
avflow: 2
params:
  by: speaker
steps:
  clean_ratemap: {map: frontend.ratemap, in: {audio: corpus.audio}}
  models: {fit: hmm.gmm, split: train, by: $by, in: {features: clean_ratemap, labels: states}}
  clean_pitches: {map: fragments.candidates, in: {audio: corpus.audio}}
  tracker: {fit: fragments.tracker, split: train, in: {pitches: clean_pitches}}
  ratemap: {map: frontend.ratemap, in: {audio: noisy}}
  pitches: {map: fragments.candidates, in: {audio: noisy}}
  tracks: {apply: tracker, in: {pitches: pitches}}
  fragments: {map: fragments.group, in: {ratemap: ratemap, pitches: pitches, tracks: tracks}}
