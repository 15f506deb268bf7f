# A neural separator's scores on one speaker's studio video: on clean speech, and in six kinds
# of noise at 0 dB unless named.
avflow: 2
params:
  separator: null # a model from `avflow fit enhancer` or `avflow fit lip_guided`; by default the general one
  talkers: null # a directory of other speakers' speech; its test split
  noise: null # a directory of noise recordings, likewise
corpora:
  talkers: $talkers
  noise: $noise
sweep:
  condition:
    - clean
    - white
    - white_10_db
    - {value: recorded, if: $noise}
    - {value: babble, if: $talkers}
    - {value: talker, if: $talkers}
    - overlap # another utterance of the corpus, moved to overlap fully
  method: [unprocessed, neural]
steps:
  lips: {map: lips.track, in: {video: corpus.video}}
  noisy:
    switch: $condition
    map: mix.recordings
    in: {audio: corpus.audio}
    cases:
      clean: {map: enhance.unprocessed}
      white: {map: mix.white_noise, with: {snr_db: 0}}
      white_10_db: {map: mix.white_noise, with: {snr_db: 10}}
      recorded: {in: {others: {all: noise.audio, split: test}}, with: {snr_db: 0}}
      babble: {in: &talkers {others: {all: talkers.audio, split: test}}, with: {snr_db: 0, count: 6}}
      talker: {in: *talkers, with: {snr_db: 0}}
      overlap: {in: {others: {all: corpus.audio, split: same}}, with: {snr_db: 0, overlap: true}}
  enhanced:
    switch: $method
    in: {audio: noisy}
    cases:
      unprocessed: {map: enhance.unprocessed}
      neural:
        map: neural.stored
        in: {mouth: lips:mouth, confidence: lips:confidence}
        with: {model: $separator}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: enhanced, split: test, first: 1}
  - {step: score, split: test}
