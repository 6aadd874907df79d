"""REML: beside a plain fit and an eigendecomposition, beside rrBLUP on mice, and on a large .bed within 16 GiB.

The mice are read from ../shared/data, and rrBLUP runs if an Rscript that has it is on the PATH.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import zarr

import ridgedask as rd
from benchmarks import data
from benchmarks.answers import TOLERANCE
from benchmarks.harness import MIB, arguments, compare, print_table
from benchmarks.speed import VARIANTS

MICE = Path(__file__).resolve().parents[2] / "shared" / "data" / "mice"
LARGE, LIMIT = (20_000, 200_000), 16 * 2**30
# The large file is written and checked this many variants at a time.
PIECE = 500
# A .bed has two bits for each call, which are these for 0, 1 and 2 copies of A1.
CODES = np.array([3, 2, 0], np.uint8)
RRBLUP = """
arguments <- commandArgs(TRUE)
y <- read.csv(file.path(arguments[1], "y.csv"))
Z <- matrix(readBin(file.path(arguments[1], "X.bin"), "double", 1e8), nrow(y))
solve <- rrBLUP::mixed.solve
seconds <- system.time(fit <- solve(y$y, Z = Z, X = cbind(1, y$male), SE = arguments[2] == "True"))[["elapsed"]]
cat(format(c(seconds, fit$Ve / fit$Vu), digits = 15))
"""


def genotypes_fit(folder, alpha):
    model = rd.Ridge(alpha, progress=False)
    return lambda: model.fit(rd.open_array(folder / "X", transpose=True), folder / "y")


def eigendecomposition(folder):
    kernel = np.load(folder / "kernel.npy")
    return lambda: np.linalg.eigh(kernel) and None


def genotypes(options):
    workload = VARIANTS.toy() if options.toy else VARIANTS
    with data.scratch(2 * workload.size) as folder:
        data.write_genotypes(folder, workload)
        # Counts and their products are exact in float32.
        x, y = zarr.open_array(folder / "X", mode="r"), zarr.open_array(folder / "y", mode="r")[:]
        pieces = (x[strip].astype(np.float32) for strip, _ in data.windows((x.shape[0], 1), (x.chunks[0], 1)))
        kernel = sum((each.T @ each).astype(float) for each in pieces)
        kernel -= kernel.mean(axis=0)
        kernel -= kernel.mean(axis=1, keepdims=True)
        np.save(folder / "kernel.npy", kernel)
        contenders = {
            name: ("reml.genotypes_fit", {"alpha": alpha}) for name, alpha in (("REML", "reml"), ("plain", 1e5))
        }
        ours, plain, eigh = compare(
            folder, contenders | {"eigh": ("reml.eigendecomposition", {})}, options.repeats
        ).values()
    # At REML's optimum, the residuals' share of the penalised squares equals their share of the degrees of freedom.
    left = ours.alpha * np.linalg.inv(kernel + ours.alpha * np.eye(len(y)))
    residuals = left @ (y - y.mean())
    gap = abs(residuals @ residuals / (residuals @ y) * (len(y) - 1) / (left.trace() - 1) - 1)
    rows = [
        ["REML", ours.timing, ours.passes, f"{(ours.seconds - plain.seconds) / eigh.seconds:.2f}", f"{gap:.0e}"],
        ["a plain fit", plain.timing, plain.passes, "", ""],
        ["numpy.linalg.eigh of the kernel", eigh.timing, "", "", ""],
    ]
    header = ["", "seconds", "passes", "eigendecompositions beyond a plain fit", "REML's equation is off by"]
    print_table(f"genotypes: {workload.shape[0]:,} x {workload.shape[1]:,}", header, rows)
    if not gap < TOLERANCE:
        sys.exit("That alpha is not REML's.")


def mice_fit(folder, uncertainty):
    table, x = pd.read_csv(folder / "y.csv"), np.fromfile(folder / "X.bin")
    x = np.column_stack([table.male, x.reshape(-1, len(table)).T]).astype(np.int8)
    model = rd.Ridge("reml", penalty_factor=np.arange(x.shape[1]) > 0, uncertainty=uncertainty, progress=False)
    return lambda: model.fit(x, table.y.to_numpy())


def mice(options):
    """Both start from the genotypes in memory, in their own usual type."""
    if not MICE.exists():
        return print(f"\nmice: skipped, since {MICE} is absent.")
    has_r = (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(rrBLUP)"], capture_output=True).returncode
    )
    table = pd.read_csv(MICE / "mice_pheno.csv")[: 150 if options.toy else None]
    x = np.asarray(rd.open_array(MICE / "mice.bed")[: len(table), : 500 if options.toy else None], float)
    rows, gaps = [], []
    with data.scratch(x.nbytes) as folder:
        x.T.tofile(folder / "X.bin")
        pd.DataFrame({"y": table["Obesity.BMI"], "male": 1 * (table.GENDER == "M")}).to_csv(folder / "y.csv")
        (folder / "solve.R").write_text(RRBLUP)
        for label, with_std in {"REML and the effects": False, "and their deviations": True}.items():
            (ours,) = compare(folder, {label: ("reml.mice_fit", {"uncertainty": with_std})}, options.repeats).values()
            theirs = ["not found", "", ""]
            if has_r and not options.toy:
                command = ["Rscript", folder / "solve.R", folder, str(with_std)]
                seconds, alpha = map(float, subprocess.check_output(command).split())
                gaps.append(abs(ours.alpha / alpha - 1))
                theirs = [f"{seconds:.3g}", f"{seconds / ours.seconds:.3g}", f"{gaps[-1]:.0e}"]
            rows.append([label, ours.timing, *theirs])
    header = ["", "ridgedask, seconds", "rrBLUP, seconds", "rrBLUP over ridgedask", "alphas differ by"]
    print_table(f"mice: {x.shape[0]:,} x {x.shape[1]:,}", header, rows)
    if not all(each < 1e-5 for each in gaps):
        sys.exit("Our alpha is not rrBLUP's.")


def write_bed(folder, n, p):
    """Each piece holds one pool of counts, with the samples in an order of its own. Returns the pool, and y."""
    random = np.random.default_rng(0)
    pool = random.binomial(2, random.uniform(0.05, 0.5, (PIECE, 1)), (PIECE, n)).astype(np.uint8)
    floats, codes, y = pool.astype(np.float32), np.ascontiguousarray(CODES[pool].T), np.zeros(n)
    with (folder / "X.bed").open("wb") as file:
        file.write(bytes([0x6C, 0x1B, 0x01]))
        for piece in range(p // PIECE):
            order = np.random.default_rng(piece).permutation(n)
            y += (random.standard_normal(PIECE, np.float32) @ floats)[order]
            fours = codes[order].reshape(-1, 4, PIECE)
            file.write((fours[:, 0] | fours[:, 1] << 2 | fours[:, 2] << 4 | fours[:, 3] << 6).T.tobytes())
    (folder / "X.fam").write_text("".join(f"s{each} s{each} 0 0 0 -9\n" for each in range(n)))
    (folder / "X.bim").write_text("".join(f"1\trs{each}\t0\t{each + 1}\tA\tG\n" for each in range(p)))
    np.save(folder / "y.npy", y := y / y.std() + random.standard_normal(n))
    return pool.astype(float), y


def bed_fit(folder):
    model = rd.Ridge("reml", memory_limit=LIMIT, progress=False)

    def fit():
        model.fit(folder / "X.bed", folder / "y.npy")
        (folder / "statistics.json").write_text(json.dumps(vars(model.statistics_)))
        return model

    return fit


def large(options, shape=LARGE):
    """Run once, whatever the repeats."""
    n, p = (320, 500) if options.toy else shape
    with data.scratch(n * p / 4) as folder:
        pool, y = write_bed(folder, n, p)
        (ours,) = compare(folder, {"REML": ("reml.bed_fit", {})}, 1).values()
        found = json.loads((folder / "statistics.json").read_text())
    # Each piece is the pool in another order, so the products with all of X are two with the pool.
    orders, coef = np.array([np.random.default_rng(each).permutation(n) for each in range(p // PIECE)]), ours.coef[0]
    residuals = y - np.take_along_axis(coef.reshape(-1, PIECE) @ pool, orders, axis=1).sum(axis=0)
    residuals -= residuals.mean()
    gradient = (residuals[orders.argsort(axis=1)] @ pool.T).ravel() - ours.alpha * coef
    # At REML's optimum, the squares of the coefficients, over their prior variance, add up to their edf.
    checks = (
        np.linalg.norm(gradient) / np.linalg.norm(ours.alpha * coef),
        abs(residuals @ residuals / (n - found["edf"]) / found["residual_variance"] - 1),
        abs(coef @ coef / found["coef_variance"] / (found["edf"] - 1) - 1),
    )
    row = [f"{ours.seconds:.4g}", ours.peak // MIB, ours.passes, f"{found['heritability']:.3f}", f"{max(checks):.0e}"]
    header = ["seconds", "peak MiB", "passes", "heritability (drawn at 0.5)", "the equations are off by"]
    print_table(f"{n:,} x {p:,} from a .bed, within {LIMIT // MIB:,} MiB", header, [row])
    if not max(checks) < TOLERANCE or ours.peak > LIMIT:
        sys.exit("The fit is wrong, or has passed the limit.")


if __name__ == "__main__":
    cases = {each.__name__: each for each in (genotypes, mice, large)}
    options = arguments(__doc__, cases)
    for name in options.only:
        cases[name](options)
