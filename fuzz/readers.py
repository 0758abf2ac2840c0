"""Fuzzes the Python readers. An input's first byte selects a seed; the rest is its content."""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/helpers"))
with atheris.instrument_imports(include=["cascado"]):
    import seed_files


def main(group: str, corpus: str, *flags: str) -> None:
    """Fuzz the readers of `group`, with inputs in the directory `corpus` and libFuzzer `flags`."""
    seeds_by_name = {"labels": seed_files.LABEL_SEEDS, "opencv": seed_files.OPENCV_SEEDS}[group]
    seeds = list(seeds_by_name.values())
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for index, (name, seed) in enumerate(seeds_by_name.items()):
        Path(corpus, name).write_bytes(bytes([index]) + seed.contents)
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Readers look for images up to three directories above the labels.
        files = [
            seed.prepare_directory(Path(temporary_directory, name, "a/b/c/d"))
            for name, seed in seeds_by_name.items()
        ]

        def read_input(data: bytes) -> None:
            if data:
                index = data[0] % len(seeds)
                seeds[index].is_accepted(files[index], data[1:])

        def mutate_input(data: bytes, max_size: int, random_seed: int) -> bytes:
            """Return a mutation of `data`, or of a seed, of at most `max_size` bytes."""
            if random_seed % 3 == 0:
                return atheris.Mutate(data, max_size)
            # Restart from a seed, or libFuzzer would favor the formats that have many branches.
            if random_seed % 3 == 1:
                index = random_seed // 3 % len(seeds)
                data = bytes([index]) + seeds[index].contents
            return (data[:1] + seed_files.mutate_tokens(data[1:], random_seed))[:max_size]

        atheris.Setup([sys.argv[0], corpus, *flags], read_input, custom_mutator=mutate_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
