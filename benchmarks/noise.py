"""Measure two compiles of each module against each other. The true ratio is 1."""

import sys

import numpy as np

from benchmarks.common import benchmark_parser, load_all, report
from hloenv_gym.measure.measurer import Measurer

TARGET = 0.03


def main() -> int:
    parser = benchmark_parser(__doc__, "noise")
    parser.add_argument("--repeats", type=int, default=4, help="fresh compiles of each module")
    options = parser.parse_args()
    with Measurer() as measurer:
        results = [
            measurer.measure_flags(problem, {})
            for problem in load_all(measurer, options.paths)
            for _ in range(options.repeats)
        ]
        strays = [abs((result.verified_speedup or 0) - 1) for result in results]
        covered = [(result.speedup_low or 2) <= 1 <= (result.speedup_high or 0) for result in results]
        figures = {
            "measurements": len(results),
            "median_stray": float(np.median(strays)),
            "stray_95th_percentile": float(np.percentile(strays, 95)),
            "share_of_95%_intervals_that_cover_1": float(np.mean(covered)),
            "median_interval_width": float(
                np.median([(r.speedup_high or 0) - (r.speedup_low or 0) for r in results])
            ),
        }
        report(options.out, measurer, figures)
    return int(figures["stray_95th_percentile"] > TARGET)


if __name__ == "__main__":
    sys.exit(main())
