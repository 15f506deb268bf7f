# Trains neural.separator from random weights, for `avflow enhance --model`. It needs a GPU to
# finish in reasonable time. docs/training.md says how to prepare the data.
avflow: 2
params: {talkers: null, noise: null, music: null, rooms: null, training_steps: 40000}
corpora: {talkers: $talkers, noise: $noise, music: $music, rooms: $rooms}
steps:
  faces: {map: lips.faces, in: {video: corpus.video}}
  separator:
    fit: neural.separator
    split: train
    in:
      audio: corpus.audio
      talkers: {all: talkers.audio, split: train}
      noise: {all: noise.audio, split: train}
      music: {all: music.audio, split: train}
      rooms: {all: rooms.audio, split: train}
    with: {personal: false, steps: $training_steps, scenes_per_step: 24, learning_rate: 0.0025}
  selector: {fit: sync.select, split: train, in: {audio: corpus.audio, cue: clean.cue}}
  clean:
    include: parts/enhancement.yaml
    in: {noisy: corpus.audio, faces: faces, separator: separator, selector: selector}
serve:
  in: {corpus.audio: audio, corpus.video: video}
  enhance: clean.enhanced
