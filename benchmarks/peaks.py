"""Tianshou's metric for a sweep: ``python -m benchmarks.peaks runs/mujoco``.

For each env it finds the periodic evaluation at which the mean over the seeds is highest.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean, pstdev

from benchmarks.tables import Rows, print_table
from sb3_ext.runs.tables import read_rows


def peaks(folder: Path) -> Rows:
    yield ["Env", "Steps", "Peak", "At that peak, by seed"]
    for variant in sorted(folder.glob("*/*/*/")):
        scores = defaultdict(list)
        for path in (seeds := sorted(variant.glob("seed-*/evaluations.csv"))):
            for row in read_rows(path):
                scores[int(row["timesteps"])].append(float(row["eval/mean_reward"]))
        reached_by_all = {steps: each for steps, each in scores.items() if len(each) == len(seeds)}
        steps, best = max(reached_by_all.items(), key=lambda item: fmean(item[1]))
        by_seed = ", ".join(f"{each:.0f}" for each in best)
        yield [variant.parent.name, f"{steps:,}", f"{fmean(best):.0f} ± {pstdev(best):.0f}", by_seed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of a sweep with one algorithm and one variant")
    print_table("peaks", peaks(parser.parse_args().folder))
