# From `noisy` audio and `faces` to the speech to keep. It needs the fitted steps `separator` and
# `selector`.
avflow: 2
inputs:
  face: corpus.face
steps:
  cue: {map: sync.motion, in: {faces: faces}}
  voices: {apply: separator, in: {audio: noisy}}
  choice: {apply: selector, in: {voices: voices, cue: cue, face: face}}
  enhanced: {map: post.polish, in: {audio: choice:audio, noisy: noisy}}
