"""Pretrained models that read text."""
