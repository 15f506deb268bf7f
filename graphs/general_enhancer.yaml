# The graph that trained general_enhancer.model, which `avflow enhance` uses by default:
#
#   avflow fit general_enhancer --corpus FOOTAGE --set talkers=TALKERS --set noise=NOISE \
#       --set events=EVENTS --set music=MUSIC -o general_enhancer.model
#
# docs/enhancing.md names the recordings, and credits them.
avflow: 2
params: {talkers: null, noise: null, events: null, music: null}
corpora: {talkers: $talkers, noise: $noise, events: $events, music: $music}
steps:
  faces: {map: lips.faces, in: {video: corpus.video}}
  denoiser:
    fit: neural.denoiser
    split: train
    in: &sounds
      audio: corpus.audio
      talkers: {all: talkers.audio, split: train}
      noise: {all: noise.audio, split: train}
      events: {all: events.audio, split: train}
      music: {all: music.audio, split: train}
    with: {start: lip_guided.model, personal: false, steps: 2500, learning_rate: 0.002}
  splitter:
    fit: neural.splitter
    split: train
    in: *sounds
    with: {start: lip_guided.model, personal: false, steps: 7600, learning_rate: 0.003}
  selector: {fit: sync.select, split: train, in: {audio: corpus.audio, cue: clean.cue}}
  clean:
    include: parts/choosing.yaml
    in: {noisy: corpus.audio, faces: faces, denoiser: denoiser, splitter: splitter, selector: selector}
serve:
  in: {corpus.audio: audio, corpus.video: video}
  enhance: clean.enhanced
