# From raw video to a corpus of mouth crops, WAVs and a manifest.
avflow: 2
params:
  size: 96
  colour: false
steps:
  selector: {fit: sync.select, split: train, with: {start: general_enhancer.model}}
  faces: {map: lips.faces, in: {video: corpus.video}, with: {keep_regions: true}}
  cue: {map: sync.motion, in: {faces: faces}}
  clips:
    cut: sync.clips
    in:
      audio: corpus.audio
      faces: faces
      cue: cue
      selector: selector
      text: corpus.text
      words: corpus.alignment
  mouth:
    map: prepare.mouth
    in:
      video: clips.video
      start: clips.start
      offset: clips.offset
      points: clips:value
      regions: {parent: "faces:regions"}
      piece_start: clips:start
    with: {size: $size, colour: $colour}
  sound: {map: prepare.sound, in: {audio: clips.audio, points: clips:value}}
  # To label the clips: --set manifest.text=heard
  heard: {map: whisper.text, in: {audio: clips.audio}}
manifest: {video: mouth, audio: sound}
