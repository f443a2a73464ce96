# FilterLLM as published. The paper used LLaMA2-7B: set encoder.model for any causal LLM.
encoder:
  model: HuggingFaceTB/SmolLM2-135M
  mean_of_text: false
  lora: {rank: 8, alpha: 32, dropout: 0.1}
head: {hidden: 0, dropout: 0, length: null}
vocabulary: {width: 200, init: collaborative, bias: false, guiding: 10}
backbone: {kind: lightgcn, width: 200}
train:
  epochs: 20
  batch_size: 8
  learning_rate: 1.0e-4
  user_learning_rate: 1.0e-4
  item_weighting: 0
cold: {k: 20, update: retrain, text_estimates: false}
ranking: {blend: false}
