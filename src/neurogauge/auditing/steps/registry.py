"""The audit's steps. They run in this order, except for one that `leads`."""

from typing import Any

from neurogauge.auditing.steps.accuracy import AccuracyStep
from neurogauge.auditing.steps.base import Step
from neurogauge.auditing.steps.coverage import CoverageStep
from neurogauge.auditing.steps.diagnosis import DiagnosisStep
from neurogauge.auditing.steps.fuzz import FuzzStep
from neurogauge.auditing.steps.maps import MapsStep
from neurogauge.auditing.steps.mutated import MutatedStep
from neurogauge.auditing.steps.profile import ProfileStep
from neurogauge.auditing.steps.repair import RepairStep
from neurogauge.auditing.steps.select import SelectStep
from neurogauge.auditing.steps.tolerance import ToleranceStep

STEPS: list[Step[Any]] = [
    AccuracyStep(),
    MutatedStep(),
    DiagnosisStep(),
    ProfileStep(),
    CoverageStep(),
    MapsStep(),
    ToleranceStep(),
    FuzzStep(),
    SelectStep(),
    RepairStep(),
]
