"""Describes a model's tokenizer, chat template and settings for the text library."""
