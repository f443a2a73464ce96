# The default, with the encoder's upper layers tuned by LoRA.
encoder:
  lora: {rank: 16, alpha: 32, layers: 4}
train:
  epochs: 2
  batch_size: 128
