"""Write the test files of a new format version: `python -m tests.model_files.generate`.

An existing file is never replaced. Each file's metadata holds its class counts, and the predictions
of a prequential (test-then-train) run that continues from it.
"""

from pathlib import Path

from streamgen.persistence.model_file import FORMAT_VERSION
from tests.samples import ALL_MODELS, fit_model, generate_samples


def main():
    directory = Path(__file__).with_name(f"version{FORMAT_VERSION}")
    directory.mkdir(exist_ok=True)
    for name, empty_model in ALL_MODELS.items():
        if (path := directory / f"{name}.model").exists():
            continue
        rows = generate_samples(empty_model, 90)
        if empty_model.input_type in ("numbers", "mixed"):
            del rows[50][0]["b"]
        model = fit_model(empty_model, rows[:75])
        continued_model, steps = model.clone(include_attributes=True), []
        for x, y, _ in rows[75:]:
            steps.append((x, y, continued_model.predict_proba_one(x)))
            continued_model.learn_one(x, y)
        model.metadata = {"class_counts": model.class_counts, "test_then_train": steps}
        model.save(path)


if __name__ == "__main__":
    main()
