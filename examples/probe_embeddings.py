"""A linear probe: which topic is a document about, judged by its embedding in a folder of Parquet files?"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ridgedask as rd

FILES, ROWS, WIDTH = 4, 2500, 128
TOPICS = np.array(["finance", "health", "sport", "travel"])

with tempfile.TemporaryDirectory() as name:
    folder, random = Path(name), np.random.default_rng(0)
    centres = 0.25 * random.standard_normal((len(TOPICS), WIDTH))
    for number in range(FILES):
        topics = random.integers(len(TOPICS), size=ROWS)
        embeddings = (centres[topics] + random.standard_normal((ROWS, WIDTH))).astype(np.float32)
        splits = random.choice(["train", "test"], ROWS, p=[0.8, 0.2])
        table = pd.DataFrame({"embedding": list(embeddings), "topic": TOPICS[topics], "split": splits})
        table.to_parquet(folder / f"part-{number}.parquet")

    train = rd.open_table(folder, target="topic", features="embedding", rows={"split": "train"})
    test = rd.open_table(folder, target="topic", features="embedding", rows={"split": "test"})

    probe = rd.RidgeClassifierCV(np.logspace(-1, 7, 9), memory_limit="256MiB").fit(*train)
    print(f"alpha {probe.alpha_:g}, held-out accuracy {probe.score(*test):.3f}")
    print("The first documents are about:", *probe.predict(folder / "part-0.parquet")[:5].compute())
