# Fitted on the tests' synthetic corpus, it gave recognizer.model.
avflow: 1
seed: 7
steps:
  words: {map: words.transcript, in: {words: corpus.alignment}}
  mfcc: {map: frontend.mfcc, in: {audio: corpus.audio}, with: {keep: 8, deltas: 0}}
  models:
    fit: hmm.words
    split: train
    in: {features: mfcc, words: words}
    with: {grammar: any.txt, components: 1}
  scores: {apply: models, in: {features: mfcc}}
  decoded: {map: hmm.decode, in: {scores: scores, topology: "models:topology"}}
serve:
  in: {corpus.audio: audio}
  recognize: decoded
