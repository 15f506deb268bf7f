# The graph that trained the face tracker's landmark network:
#
#   python benchmarks/peers/with_facemesh.py FOOTAGE/manifest.csv meshes
#   avflow show landmarks network --corpus meshes -o landmarks.onnx
#
# docs/separating.md names the recordings, and credits them.
avflow: 2
steps:
  network: {reduce: neural.landmarks, split: train, in: {video: corpus.video, mesh: corpus.mesh}}
outputs: [network]
