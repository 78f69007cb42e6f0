"""Train on shards of generated data in parallel. The merged model equals one sequential pass."""

from concurrent.futures import ProcessPoolExecutor
from functools import reduce

import numpy as np

import streamgen

SHARD_IDS = range(4)
TEST_SHARD_ID = 99


def generate_shard(shard_id):
    rng = np.random.default_rng(shard_id)
    y = rng.integers(3, size=50_000)
    return rng.normal(size=(len(y), 8)) + y[:, None], y


def train_model(*shard_ids):
    model = streamgen.GDA()
    for shard_id in shard_ids:
        model.learn_many(*generate_shard(shard_id))
    return model


if __name__ == "__main__":
    sequential_model = train_model(*SHARD_IDS)
    with ProcessPoolExecutor() as pool:
        merged_model = reduce(streamgen.GDA.merge, pool.map(train_model, SHARD_IDS))
    X, _ = generate_shard(TEST_SHARD_ID)
    differences = merged_model.predict_proba_many(X) - sequential_model.predict_proba_many(X)
    print(f"samples by class: {merged_model.class_counts}")
    print(f"largest difference in probability from one pass: {np.abs(differences).max():.1e}")
