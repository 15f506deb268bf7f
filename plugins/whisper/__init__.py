"""Open-vocabulary speech recognition with OpenAI's Whisper, through faster-whisper."""

from .recognizer import conversation, text, words

__all__ = ["conversation", "text", "words"]
