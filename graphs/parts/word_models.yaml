# Word models of clean audio, and a scorer of the same states from the lips.
avflow: 2
params:
  models: hmm.words # or hmm.phones, with which a new word needs only a pronunciation
  grammar: null # a slot grammar, a JSGF grammar or an ARPA n-gram; by default GRID's
  lm: null # replaces the grammar in decoding: such a file, or ngram to fit one to the transcripts
  lexicon: null # pronunciations in CMUdict's format
  by: speaker # null pools the speakers
steps:
  said: {map: words.transcript, in: {words: corpus.alignment, text: corpus.text}}
  mfcc: {map: frontend.mfcc, in: {audio: corpus.audio}}
  models:
    fit: $models
    split: train
    by: $by
    in: {features: mfcc, words: said}
    with: {grammar: $grammar, lexicon: $lexicon}
  lm:
    switch: $lm
    with: {lexicon: $lexicon}
    cases:
      ngram: {map: lm.ngram, in: {labels: said}}
    otherwise: {map: lm.read, with: {path: $lm}}
  scores: {apply: models, in: {features: mfcc}}
  states: {map: hmm.align, in: {scores: scores, topology: models:topology, words: said}}

  lips: {map: lips.track, in: {video: corpus.video}}
  features:
    map: features.dct
    by: $by
    in: {mouth: lips:mouth, points: lips:points, confidence: lips:confidence, labels: states}
  projection: {fit: frontend.discriminants, split: train, by: $by, in: {features: features, labels: states}}
  projected: {apply: projection, in: {features: features}}
  # No deltas: with them, a state scorer would see past 200 ms.
  visual: {map: frontend.on_clock, in: {features: projected}, with: {deltas: 0}}
  lip_models: {fit: hmm.network, split: train, by: $by, in: {features: visual, labels: states, words: said}}
  lip_scores: {apply: lip_models, in: {features: visual, confidence: lips:confidence}}
