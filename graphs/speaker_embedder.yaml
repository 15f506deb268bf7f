# The graph that trained the network of sync.speaker_embeddings. docs/training.md has the commands,
# and credits the recordings.
avflow: 2
params: {noise: null, music: null, training_steps: 1800}
corpora: {noise: $noise, music: $music}
steps:
  network:
    reduce: neural.speaker_embedder
    split: train
    in:
      audio: corpus.audio
      noise: {all: noise.audio, split: train}
      music: {all: music.audio, split: train}
    with: {steps: $training_steps}
outputs: [network]
