# From `noisy` audio and `faces` to the speech to keep. It needs the fitted steps
# `denoiser`, `splitter` and `selector`.
avflow: 2
steps:
  cue: {map: sync.motion, in: {faces: faces}}
  speech: {apply: denoiser, in: {audio: noisy}}
  # The splitter separates the speakers from audio alone, and the selector matches one to the lips.
  voices: {apply: splitter, in: {audio: speech, faces: faces}}
  guess: {apply: selector, in: {voices: voices, cue: cue, face: face}, with: {report: false}}
  # The second pass uses the clearest segments of that speaker as enrollment audio.
  followed: {apply: splitter, in: {audio: speech, example: guess:example}}
  choice: {apply: selector, in: {voices: followed, cue: cue, face: face}}
  enhanced: {map: post.polish, in: {audio: choice:audio, noisy: noisy}, with: {high_pass_hz: 50}}
inputs:
  face: corpus.face
