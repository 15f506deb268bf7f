# What `avflow separate` runs: each speaker's audio, and the diarization.
avflow: 2
params:
  model: general_enhancer.model # or one from `avflow fit enhancer`
  speaker_count: null # by default it is estimated
inputs:
  audio: corpus.audio
steps:
  # Without training inputs, a fit returns its `start` unchanged.
  denoiser: {fit: neural.denoiser, split: train, with: {start: $model}}
  splitter: {fit: neural.splitter, split: train, with: {start: $model}}
  selector: {fit: sync.select, split: train, with: {start: $model}}
  faces: {map: lips.faces, in: {video: corpus.video}}
  cue: {map: sync.motion, in: {faces: faces}}
  speech: {apply: denoiser, in: {audio: audio}}
  polished: {map: post.polish, in: {audio: speech, noisy: audio}, with: {high_pass_hz: 50}}
  voices: {apply: splitter, in: {audio: polished}}
  embeddings: {map: sync.speaker_embeddings, in: {voices: voices}}
  evidence: {map: sync.evidence, in: {voices: voices, cue: cue, selector: selector, audio: audio}}
  # A recording has a row for each chunk of each microphone, and they share their speakers.
  cast:
    reduce: sync.cast
    by: video
    tolerate: 0
    in: {faces: faces, evidence: evidence, embeddings: embeddings}
    with: {speaker_count: $speaker_count}
  speakers:
    map: sync.speakers
    in: {voices: voices, faces: faces, evidence: evidence, embeddings: embeddings, cast: cast}
outputs: [speakers]
