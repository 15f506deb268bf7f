# How well `avflow separate` gives two on-screen speakers their own audio.
avflow: 2
params:
  noise: null # a directory of recordings, to use beside white noise
corpora: {noise: $noise}
sweep:
  kind: [turns, duet]
steps:
  made: {include: score_scenes.yaml, with: {kind: $kind, noise: $noise}}
  found: {include: separate.yaml, in: {audio: made.noisy, faces: made.scene:faces}}
  score: {map: metrics.separation, in: {estimate: found.speakers, reference: made.scene:people}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: score, split: test}
