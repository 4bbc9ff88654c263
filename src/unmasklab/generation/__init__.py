"""Text in, text out: prompts, templates and lengths, on a pretrained model."""
