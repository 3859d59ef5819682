"""The question table: one form for the published data sets and for a user's own file."""

from framesift.schemas.questions.formats import FORMATS
from framesift.schemas.questions.question import SPLITS, TASKS, Question, Split, Task
from framesift.schemas.questions.table import Questions, import_questions, read_questions, write_questions

__all__ = [
    "FORMATS",
    "SPLITS",
    "TASKS",
    "Question",
    "Questions",
    "Split",
    "Task",
    "import_questions",
    "read_questions",
    "write_questions",
]
