"""The arguments that several commands share."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

# The topics of --help. Each command shows them in the order of its parameters.
_data = partial(Option, rich_help_panel="Samples and features")
_table = partial(Option, rich_help_panel="Reading tables")
_array = partial(Option, rich_help_panel="Reading arrays")
_model = partial(Option, rich_help_panel="Model")
_search = partial(Option, rich_help_panel="Cross-validation")
_classes = partial(Option, rich_help_panel="Classification")
_bands = partial(Option, rich_help_panel="Banded ridge")
_kernel = partial(Option, rich_help_panel="Kernel ridge")
_run = partial(Option, rich_help_panel="Memory and cluster")
_solver = partial(Option, rich_help_panel="Solver")

Text = str | None
Texts = list[str] | None
ABOUT_X = "An array (samples x features), table or .bed: path, URL or glob."
Features = Annotated[str, Argument(metavar="X", help=ABOUT_X)]
Targets = Annotated[Text, Argument(metavar="Y", help="An array or table with a row for each sample. Or use --target.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]

Weights = Annotated[Text, _data("--weights", metavar="W", help="Sample weights: an array, or a table's column.")]
Groups = Annotated[Text, _data(metavar="G", help="An array or column of groups, which no fold or lag cuts across.")]
Rows = Annotated[Text, _data("--rows", metavar="A:B", help="Use only these samples, as in a Python slice.")]
Missing = Annotated[
    str, _data(metavar="raise|drop|mean", help="Refuse gaps, drop their rows, or fill X (never y) with means.")
]
IdName = Annotated[
    Text, _data("--id", metavar="NAME", help="The column of sample IDs. The inputs are aligned on their IDs.")
]
Covariates = Annotated[Text, _data(metavar="C", help="Unpenalised features: an array, a table, or columns A,B.")]
Lags = Annotated[
    Text, _data("--lags", metavar="A,B|A:B", help="Take X at these lags, within each run of --groups. 1:4 is 1,2,3.")
]

Target = Annotated[Texts, _table(metavar="A[,B...]", help="The columns to predict: of Y if it is given, or else of X.")]
Columns = Annotated[Texts, _table("--features", metavar="A,B", help="The columns to use.", show_default="all others")]
Drop = Annotated[Texts, _table(metavar="A,B", help="Columns to leave out.")]
Keep = Annotated[Texts, _table(metavar="A,B", help="Columns to copy beside the predictions.")]
Categorical = Annotated[Texts, _table(metavar="A,B", help="Columns to one-hot encode, whatever they hold.")]
Where = Annotated[Texts, _table(metavar="COLUMN=VALUE", help="Use only the rows with this value. Repeatable.")]
ReadOption = Annotated[
    Texts, _table(metavar="KEY=VALUE", help="How a CSV is written, such as nullstr=-999. Repeatable.")
]

Transpose = Annotated[bool, _array("--transpose", help="X is stored as features x samples.")]
TransposeY = Annotated[bool, _array("--transpose-y", help="Y is stored as targets x samples.")]
SampleDim = Annotated[Text, _array(metavar="D", help="The name or number of X's axis that holds the samples.")]
SumAxis = Annotated[Text, _array(metavar="K", help="The name or number of an axis of X to sum, such as ploidy.")]
MissingValue = Annotated[Text, _array(metavar="V[,W...]", help="A value that marks a gap in X, such as -1.")]
MissingChunks = Annotated[str, _array(metavar="warn|raise|fill", help="What a chunk absent from a store does.")]
StorageOption = Annotated[
    list[str] | None, _array("--storage-option", metavar="KEY=VALUE", help="Passed to fsspec for URLs. Repeatable.")
]

Alpha = Annotated[
    Text,
    _model(metavar="A[,B...]", help="The penalty, one for each target, or reml or gcv to choose it.", show_default="1"),
]
Uncertainty = Annotated[bool, _model("--uncertainty", help="Keep the deviations of coefficients and predictions.")]
Positive = Annotated[bool, _model("--positive", help="Allow no negative coefficient, not even a covariate's.")]
NoIntercept = Annotated[bool, _model("--no-intercept", help="Fit no intercept.")]
Standardize = Annotated[bool, _model("--standardize", help="Penalise features in units of their deviation.")]
PenaltyFactor = Annotated[
    Text, _model(metavar="ARRAY", help="Multipliers of alpha, 0 for unpenalised: an array, or A,B,C.")
]

Cv = Annotated[Text, _search(metavar="K|loo", help="Choose alpha with K folds, or by exact leave-one-out.")]
Shuffle = Annotated[bool, _search("--shuffle", help="Deal the rows, or the groups, to the K folds at random.")]
Forward = Annotated[bool, _search("--forward", help="Test each of the K folds with a fit of the rows before it.")]
RandomState = Annotated[
    int | None, _search(metavar="SEED", help="Picks shuffled folds, landmarks and bands' weights.", show_default="0")
]
Alphas = Annotated[Text, _search(metavar="auto|A,B,C", help="The alphas to try.", show_default="auto")]
SCORINGS = "such as r2, pearson, neg_mean_squared_error, accuracy or top_5_accuracy"
Scoring = Annotated[Text, _search(metavar="NAME", help=f"The score to maximise, {SCORINGS}.")]
Select = Annotated[
    Text,
    _search(
        metavar="best|one_std_error",
        help="Take the best alpha, or the largest within one standard error of it.",
        show_default="best",
    ),
]
StoreCvResults = Annotated[bool, _search("--store-cv-results", help="With --cv loo, keep each row's result.")]
AlphaPerTarget = Annotated[bool, _search("--alpha-per-target", help="Choose an alpha for each target.")]

Classify = Annotated[bool, _classes("--classify", help="Y holds class labels, or a column of 0 and 1 for each label.")]
Balanced = Annotated[bool, _classes("--balance-classes", help="Give every class the same total weight.")]

Band = Annotated[Texts, _bands(metavar="NAME=PATH", help="A further band of features, beside X. Repeatable.")]
Bands = Annotated[
    Text, _bands(metavar="ARRAY", help="Or cut X into bands: each feature's label, as an array or A,A,B.")
]
Candidates = Annotated[
    Text, _bands(metavar="K|ARRAY", help="How many random weights to try, or weights (K, bands).", show_default="20")
]
SharedAlpha = Annotated[bool, _bands("--shared-alpha", help="Choose one set of penalties for all targets.")]
Part = Annotated[Text, _bands(metavar="NAME", help="Write only this band's part, without the intercept.")]
Split = Annotated[bool, _bands("--split", help="Give each band's share of R².")]
SharesPlot = Annotated[Text, _bands(metavar="FILE", help="With --split, draw the shares: .png, .svg or .pdf.")]

Kernel = Annotated[
    Text, _kernel(metavar="NAME", help="linear, rbf, laplacian, polynomial (poly), sigmoid, cosine or precomputed.")
]
Gamma = Annotated[float | None, _kernel(metavar="G", help="The kernel's scale.", show_default="1 / features")]
Gammas = Annotated[Text, _kernel(metavar="G,H", help="With --cv, the gammas to try.")]
Degree = Annotated[float | None, _kernel(metavar="D", help="Of the polynomial kernel.", show_default="3")]
Coef0 = Annotated[float | None, _kernel(metavar="C", help="Of the polynomial and sigmoid kernels.", show_default="1")]
Components = Annotated[
    int | None, _kernel("--n-components", metavar="M", help="Use the Nystrom approximation, with M landmarks.")
]

Solver = Annotated[str, _solver(metavar="auto|cholesky|qr|svd|cg", help="Only auto switches. cg forms no matrix.")]
Form = Annotated[str, _solver(metavar="auto|primal|dual", help="Solve a p x p (primal) or n x n (dual) system.")]
MemoryLimit = Annotated[Text, _run(metavar="SIZE", help="The working memory of each process, such as 2GiB.")]
Scheduler = Annotated[Text, _run(metavar="ADDRESS", help="Run on this Dask scheduler.")]
SchedulerFile = Annotated[Text, _run(metavar="FILE", help="Run on the Dask scheduler that this file names.")]
Workers = Annotated[int | None, _run(metavar="N", min=1, help="Run on N local worker processes.")]
Checkpoint = Annotated[Text, _run(metavar="DIR", help="Keep the work here, so that the same command resumes it.")]

Grid = Annotated[bool, Option("--grid", help="Write a .zarr as a group with its coordinates, as a .nc is written.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress and no report. Warnings still show.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output of the same kind.")]
