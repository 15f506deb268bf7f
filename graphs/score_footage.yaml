# What `avflow enhance` does to real footage, with and without video, in eight conditions.
avflow: 2
params:
  separator: null # a model from `avflow fit enhancer`; by default the general one
  # Directories of recordings, of which the test split is used.
  talkers: null
  noise: null
  music: null
  rooms: null # room impulse responses
corpora: {talkers: $talkers, noise: $noise, music: $music, rooms: $rooms}
sweep:
  condition:
    - clean
    - {value: ambient_15, if: $noise}
    - {value: ambient_5, if: $noise}
    - {value: music_10, if: $music}
    - {value: room_5, if: $rooms}
    - {value: babble_5, if: $talkers}
    - {value: talker_10, if: $talkers}
    - {value: talker_0, if: $talkers}
  method: [unprocessed, no_video, enhance]
steps:
  faces: {map: lips.faces, in: {video: corpus.video}}
  noisy:
    switch: $condition
    map: mix.recordings
    in: {audio: corpus.audio}
    cases:
      clean: {map: enhance.unprocessed}
      ambient_15: {in: &noise {others: {all: noise.audio, split: test}}, with: {snr_db: 15}}
      ambient_5: {in: *noise, with: {snr_db: 5}}
      music_10: {in: {others: {all: music.audio, split: test}}, with: {snr_db: 10}}
      room_5: {map: mix.echo, in: {others: {all: rooms.audio, split: test}}, with: {snr_db: 5}}
      babble_5: {in: &talkers {others: {all: talkers.audio, split: test}}, with: {snr_db: 5, count: 6}}
      talker_10: {in: *talkers, with: {snr_db: 10}}
      talker_0: {in: *talkers, with: {snr_db: 0}}
  enhanced:
    switch: $method
    in: {audio: noisy}
    cases:
      unprocessed: {map: enhance.unprocessed}
      no_video: {map: neural.stored, with: {model: $separator}}
      enhance: {map: neural.stored, in: {faces: faces}, with: {model: $separator}}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: score, split: test}
