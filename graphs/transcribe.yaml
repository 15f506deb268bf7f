# What `avflow transcribe` runs.
avflow: 2
params:
  model: openai/whisper-small
  language: null
  hearing: without_rivals # or unprocessed, or enhanced
  enhancer: general_enhancer.model
  speaker_count: null
  thread_count: 1 # the command gives Whisper the cores that would be idle
inputs:
  audio: corpus.audio
steps:
  people:
    include: separate.yaml
    in: {audio: audio}
    with: {model: $enhancer, speaker_count: $speaker_count}
  said:
    switch: $hearing
    map: whisper.conversation
    in: {audio: audio, speech: people.polished, speakers: people.speakers}
    with: {model: $model, language: $language, thread_count: $thread_count}
    batch: 1
    cases:
      without_rivals: {}
      unprocessed: {with: {separate_overlap: false}}
      enhanced: {in: {audio: people.polished}}
outputs: [said]
