"""Lark's grammars."""
