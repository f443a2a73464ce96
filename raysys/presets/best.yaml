# Two large encoders together, of which the first has its upper layers tuned by LoRA.
encoder:
  lora: {rank: 16, alpha: 128, layers: 4}
profiles: {model: auto-second, prefix: "query: "}
head: {both_encoders: true}
train:
  epochs: 3
  tuned_epochs: 1
  batch_size: 128
