"""The peak memory of `cover` on 5,000 and on 50,000 images read from folders.

python benchmarks/memory.py
"""

import tempfile
from pathlib import Path

from common import cifar, peak_megabytes, print_table, weights


def main():
    model = ("--model", "zoo:resnet20", "--weights", weights("resnet20"))
    with tempfile.TemporaryDirectory() as scratch:
        small, profile = Path(scratch, "small"), Path(scratch, "profile")
        for folder in cifar("train").iterdir():
            (small / folder.name).mkdir(parents=True)
            for image in sorted(folder.iterdir())[:500]:
                (small / folder.name / image.name).symlink_to(image)
        peak_megabytes("profile", *model, "--train", small, "-o", profile)
        few, many = (
            peak_megabytes("cover", *model, "--profile", profile, "--test", suite)
            for suite in (small, cifar("train"))
        )
    row = (f"{few:.0f} MiB", f"{many:.0f} MiB", f"{many / few:.2f}")
    print_table(("5,000 images", "50,000 images", "Ratio"), [row])


if __name__ == "__main__":
    main()
