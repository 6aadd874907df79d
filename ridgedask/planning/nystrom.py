"""The passes and the memory of a Nystrom fit, which is a linear fit after a pass for the landmarks."""

from dataclasses import replace

from ridgedask.planning.kernel_ridge import plan_inspection
from ridgedask.planning.layout import COLUMNS, Layout
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule


def _landmark_bytes(x: Layout) -> int:
    return 8 * x.mapped_width * x.shape[COLUMNS]


def nystrom_peak(planner: Planner) -> int:
    """Of the landmarks' eigendecomposition. Their kernel takes them as float64, and copies both its arguments."""
    components = planner.x.mapped_width
    cause = f"The eigendecomposition for {components:,} components"
    return planner.centre(3 * _landmark_bytes(planner.x) + 32 * components**2, cause, "use fewer components")


def nystrom_planner(planner: Planner, components: int) -> Planner:
    """For a linear fit on the features that the rows are mapped to."""
    x = replace(planner.x, mapped_width=components)
    return replace(planner, x=x).keeping(_landmark_bytes(x) + 8 * components**2)


def with_landmarks(linear: Schedule, kernels: int) -> Schedule:
    """A whole Nystrom fit: a pass for the landmarks, and then the `linear` fit for each kernel."""
    planner = linear.planner
    first = plan_inspection(planner.keeping(_landmark_bytes(planner.x)), "the landmarks")
    passes = [(first, 1), *((sweep, repeats * kernels) for sweep, repeats in linear.passes)]
    reason = f"the Nystrom approximation is a linear fit on {planner.x.mapped_width:,} features"
    central = max(linear.central_bytes, nystrom_peak(planner))
    return replace(linear, passes=passes, reason=reason, central_bytes=central)
