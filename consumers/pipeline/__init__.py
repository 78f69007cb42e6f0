"""From raw records to predictions. Programs work through `model_pipeline.ModelPipeline`.

A record passes these stages in order, and none of them changes the schema:

1. `parser` reads the id, the label and the user, at the keys that `column_mapping` finds.
2. `extractors` and `text_extractors` build the model's sample from the other fields.
3. `policies` passes the sample to the model, and builds a prediction from its probabilities.

`ModelPipeline` updates the `schema` once the model has accepted a labeled record.
"""
