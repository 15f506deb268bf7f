# Graph format 1. Fitted on the tests' synthetic corpus, it gave small.model, of model format 1.
avflow: 1
steps:
  said: {map: words.transcript, in: {words: corpus.alignment}}
  mfcc: {map: frontend.mfcc, in: {audio: corpus.audio}, with: {keep: 8, deltas: 0}}
  models:
    fit: hmm.words
    split: train
    by: speaker
    in: {features: mfcc, words: said}
    with: {grammar: any.txt, components: 1}
  scores: {apply: models, in: {features: mfcc}}
  words: {map: hmm.decode, in: {scores: scores, topology: models:topology}}
serve:
  in: {corpus.audio: audio}
  recognize: words
