"""The tasks by name."""

from neurogauge.runtime.errors import InputError, unknown
from neurogauge.runtime.imports import is_reference, load_object, require_named
from neurogauge.tasks.base import Task
from neurogauge.tasks.classification import Classification
from neurogauge.tasks.detection import Detection
from neurogauge.tasks.embedding import Embedding
from neurogauge.tasks.multilabel import MultiLabel
from neurogauge.tasks.regression import Regression
from neurogauge.tasks.segmentation import Segmentation
from neurogauge.tasks.spatial import SpatialTask

USUAL_TASK = "classification"

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": MultiLabel,
    "regression": Regression,
    "embedding": Embedding,
    "segmentation": Segmentation,
    "detection": Detection,
}


def make_task(task: str | Task | type[Task], tolerance: float | None) -> Task:
    """From a name, `file.py:name`, a subclass of `Task`, or a finished one."""
    if isinstance(task, str) and not is_reference(task):
        if task not in TASKS:
            raise unknown("--task", task, [*TASKS, "file.py:name"])
        return TASKS[task](tolerance)
    found = load_object(task) if isinstance(task, str) else task
    if isinstance(found, type) and issubclass(found, Task):
        if missing := sorted(found.__abstractmethods__):
            raise InputError(f"The task {found.__name__} must define {' and '.join(missing)}.")
        found = found() if tolerance is None else found(tolerance)
    made: Task = require_named(found, Task, task)
    if tolerance not in (None, made.tolerance):
        raise InputError(
            f"{task} is a finished task, with its own tolerance. Leave out --tolerance."
        )
    if isinstance(made, SpatialTask) and made.name not in TASKS:
        raise InputError("Tasks of your own cannot have boxes or masks. Give --decode instead.")
    if type(made) is not TASKS.get(made.name, type(made)):
        raise InputError(f"{made.name} is a built-in task. Give yours another name.")
    return made


def published_task(published: str | Task | None, tolerance: float | None) -> str | Task:
    """The task of a model for which the user named none. A regression waits for its tolerance."""
    if published is None or (published == Regression.name and tolerance is None):
        return USUAL_TASK
    return published
