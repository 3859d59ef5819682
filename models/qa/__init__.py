"""Video question answering on a feature store. A question goes from its table to an answer like this:

`schemas.questions` reads its row, and `matching` finds its video in the store.
`planning` settles the `settings`, the splits, the `vocabulary` and the answers (`tasks`), for a new or resumed `run`.
`batches` turns it into tensors, beside its video's features from a `feature_source`.
`trainer` steps a `model`, `mstr` or `tmcf`, through the batches by `backpropagation`, and saves the run.
`prediction` ranks the answers for `evaluation`, and `answering` does so for one new question.
`comparison` trains and evaluates several `variants`.
"""
