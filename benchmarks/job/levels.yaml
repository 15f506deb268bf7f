avflow: 2
steps:
  level: {map: levels.measure, in: {audio: corpus.audio}}
  centered: {map: levels.center, in: {level: level}}
outputs: [centered]
